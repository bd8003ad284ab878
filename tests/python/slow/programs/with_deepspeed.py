import deepspeed
import torch
from regression import data, loss_of, model, optimizer

deepspeed.init_distributed()
config = {"train_micro_batch_size_per_gpu": 32, "zero_optimization": {"stage": 2}}
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
losses = []
for inputs, targets in torch.utils.data.DataLoader(data, 32, sampler=torch.utils.data.DistributedSampler(data)):
    engine.backward(loss := loss_of(engine(inputs), targets))
    engine.step()
    losses.append(loss.item())
if engine.global_rank == 0:
    print("\nlosses", *losses)
