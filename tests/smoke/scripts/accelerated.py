import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

accelerator = Accelerator(mixed_precision="fp16", gradient_accumulation_steps=2)
assert accelerator.device.type == "cuda"
set_seed(0)
model = torch.nn.Linear(4, 1)
loader = DataLoader(torch.randn(500, 4), batch_size=4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
for batch in loader:
    with accelerator.accumulate(model):
        loss = model(batch).square().mean() / 100
        accelerator.backward(loss)
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
assert len(accelerator.gather(loss.detach()[None])) == accelerator.num_processes
accelerator.save_state("checkpoint")
accelerator.wait_for_everyone()
accelerator.load_state("checkpoint")
accelerator.end_training()
