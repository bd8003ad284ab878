import torch
from accelerate import Accelerator
from regression import data, loss_of, model, optimizer

accelerator = Accelerator(cpu=True)
model, optimizer, batches = accelerator.prepare(model, optimizer, torch.utils.data.DataLoader(data, 32))
losses = []
for inputs, targets in batches:
    optimizer.zero_grad()
    accelerator.backward(loss := loss_of(model(inputs), targets))
    optimizer.step()
    losses.append(accelerator.gather(loss.detach()).mean().item())
accelerator.print("\nlosses", *losses)
accelerator.end_training()
