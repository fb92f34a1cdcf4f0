"""PyTorch jobs with random weights; each yields one loss or output per step, without end.

Only Python's `random` chooses the shapes. A job's parameter is the size that the
largest-size search varies.

They need a GPU with torch, torchvision, transformers, peft and torch_geometric, and no download.
"""

import itertools
import random
from collections.abc import Callable, Iterator

import torch
from torch.nn.functional import cross_entropy

Steps = Iterator[torch.Tensor]


def seed() -> None:
    random.seed(0)
    torch.manual_seed(0)


def tokens(batch: int, length: int, vocabulary: int = 30000) -> torch.Tensor:
    return torch.randint(3, vocabulary, (batch, length), device="cuda")


def train(model: torch.nn.Module, loss_of: Callable[[], torch.Tensor]) -> Steps:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5)
    while True:
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.detach()


def llama(layers: int, width: int = 2048) -> torch.nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=32000,
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=16,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config)


def language_loss(model: torch.nn.Module, batch: int, length: int) -> torch.Tensor:
    ids = tokens(batch, length)
    return model(input_ids=ids, labels=ids, use_cache=False).loss


def gpt2_train(longest: int = 1024) -> Steps:
    """Training on batches of varying length."""
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config())
    return train(model, lambda: language_loss(model, 8, random.randint(longest // 8, longest)))


def llama_lora() -> Steps:
    """LoRA fine-tuning with activation checkpointing."""
    from peft import LoraConfig, get_peft_model

    base = llama(8).bfloat16()
    base.gradient_checkpointing_enable()
    base.enable_input_require_grads()
    model = get_peft_model(base, LoraConfig(r=16, target_modules=["q_proj", "v_proj"])).train()
    return train(model, lambda: language_loss(model, 4, random.randint(256, 4096)))


def small_llama_train(length: Callable[[], int]) -> Steps:
    """Batches of 8 whose length the caller chooses. At 2,048 tokens a step needs 15 GiB."""
    model = llama(8, width=1024)
    return train(model, lambda: language_loss(model, 8, length()))


def resnet50_train() -> Steps:
    """Training on one fixed shape: the easy case."""
    import torchvision

    model = torchvision.models.resnet50().cuda()
    labels = torch.randint(1000, (128,), device="cuda")
    return train(
        model,
        lambda: cross_entropy(model(torch.randn(128, 3, 224, 224, device="cuda")), labels),
    )


def generate(model: torch.nn.Module, prompt: torch.Tensor, new_tokens: int) -> torch.Tensor:
    return model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=new_tokens,
        min_new_tokens=new_tokens,
        do_sample=False,
        pad_token_id=0,
    )


def llama_generate() -> Steps:
    """Decoding with a key-value cache that grows at every token."""
    model = llama(4).bfloat16().eval()
    while True:
        prompt = tokens(random.randint(8, 64), random.randint(200, 2000))
        yield generate(model, prompt, 32)


def moe_train(longest: int = 1536) -> Steps:
    """A mixture of experts: the sizes depend on the routing."""
    from transformers import MixtralConfig, MixtralForCausalLM

    config = MixtralConfig(
        hidden_size=1024,
        intermediate_size=2048,
        num_hidden_layers=4,
        num_attention_heads=16,
        num_key_value_heads=4,
    )
    config._experts_implementation = "eager"
    with torch.device("cuda"):
        model = MixtralForCausalLM(config)
    return train(model, lambda: language_loss(model, 8, random.randint(longest // 3, longest)))


def gnn_train(most_nodes: int = 120_000) -> Steps:
    """Graph attention on sampled graphs: no two steps share a size."""
    from torch_geometric.nn import GAT

    model = GAT(128, 256, 3, 40, heads=4).cuda()

    def loss_of() -> torch.Tensor:
        nodes = random.randint(most_nodes // 6, most_nodes)
        edges = torch.randint(nodes, (2, nodes * random.randint(4, 12)), device="cuda")
        scores = model(torch.randn(nodes, 128, device="cuda"), edges)
        return cross_entropy(scores, torch.randint(40, (nodes,), device="cuda"))

    return train(model, loss_of)


def fsdp_train() -> Steps:
    """One rank of eight under FSDP: several streams and record_stream. Collectives move no data."""
    import torch.distributed as dist
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from transformers.models.llama.modeling_llama import LlamaDecoderLayer

    dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    model = FullyShardedDataParallel(
        llama(10), auto_wrap_policy=ModuleWrapPolicy({LlamaDecoderLayer}), device_id=0
    )
    if torch.are_deterministic_algorithms_enabled():
        # The fake reduce-scatter writes nothing, which would leave the gradients undefined.
        model.register_comm_hook(None, lambda _, whole, shard: shard.copy_(whole[: len(shard)]))
    try:
        yield from train(model, lambda: language_loss(model, 2, random.randint(512, 2048)))
    finally:
        # FSDP's shards are never collected, and would count against every later job.
        for shard in model.parameters():
            shard.untyped_storage().resize_(0)


def bert_serve(largest_batch: int = 256) -> Steps:
    """Inference of varying batches on four streams in turn, inputs made on a fifth."""
    from transformers import BertConfig, BertModel

    with torch.device("cuda"):
        model = BertModel(BertConfig(num_hidden_layers=6)).bfloat16().eval()
    torch.cuda.synchronize()
    loader = torch.cuda.Stream()
    workers = [torch.cuda.Stream() for _ in range(4)]
    for request in itertools.count():
        with torch.cuda.stream(loader):
            ids = tokens(random.randint(1, largest_batch), random.randint(16, 512))
        worker = workers[request % 4]
        worker.wait_stream(loader)
        ids.record_stream(worker)
        with torch.cuda.stream(worker), torch.no_grad():
            answer = model(ids).pooler_output.sum()
        torch.cuda.current_stream().wait_stream(worker)
        yield answer


def bert_serve_read_back() -> Steps:
    """bert_serve with each answer read before the next request, as a server would."""
    for answer in bert_serve():
        yield answer.cpu()
