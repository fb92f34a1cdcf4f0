"""Trains a small language model on batches of many lengths, as if the GPU had little memory."""

import random

import torch
from torch import nn

GPU_BYTES = 4.25 * 2**30
WORDS, WIDTH, BATCH = 32_000, 1024, 8

torch.cuda.set_per_process_memory_fraction(GPU_BYTES / torch.cuda.mem_get_info()[1])
torch.manual_seed(0)
random.seed(0)

layers = [nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True) for _ in range(2)]
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.Linear(WIDTH, WORDS)).cuda()
optimizer = torch.optim.AdamW(model.parameters())

lengths = [random.randint(200, 700) for _ in range(30)]
lengths[25] = 1000  # One unusually long batch.

for step, length in enumerate(lengths):
    print(f"step {step}: {length} tokens", flush=True)
    tokens = torch.randint(WORDS, (BATCH, length), device="cuda")
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print("finished")
