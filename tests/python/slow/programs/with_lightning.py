import sys

import lightning
import torch
from regression import data, loss_of, model, optimizer

losses = []


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        loss = loss_of(self.model(batch[0]), batch[1])
        losses.append(self.all_gather(loss.detach()).mean().item())
        return loss

    def configure_optimizers(self):
        return optimizer


trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=2, max_epochs=1, default_root_dir=sys.argv[1])
trainer.fit(Regression(), torch.utils.data.DataLoader(data, 32))
trainer.print("\nlosses", *losses)
