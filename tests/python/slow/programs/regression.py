"""What the other programs train."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
inputs = torch.randn(384, 8)
data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
loss_of = torch.nn.functional.mse_loss
