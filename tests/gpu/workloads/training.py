"""PyTorch with DataLoader workers, pinned memory, DDP over NCCL, a graph and a caught failure."""

import os
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def digest(tensor):
    return tensor.detach().double().sum().item().hex()


def survive_out_of_memory():
    free, _ = torch.cuda.mem_get_info()
    hoard = torch.empty(free * 6 // 10, dtype=torch.uint8, device="cuda")
    try:
        torch.empty(free * 6 // 10, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        print("caught out of memory")
    del hoard
    # This fits only if both PyTorch's cache and any pool below it give way.
    print(digest(torch.ones(free * 8 // 10, dtype=torch.uint8, device="cuda")[-1000:]))
    torch.cuda.empty_cache()


def train(model):
    data = TensorDataset(torch.randn(512, 3, 32, 32), torch.randint(10, (512,)))
    loader = DataLoader(data, batch_size=64, shuffle=True, num_workers=2, pin_memory=True)
    parallel = nn.parallel.DistributedDataParallel(model, device_ids=[0])
    optimizer = torch.optim.AdamW(parallel.parameters())
    for _ in range(2):
        for images, labels in loader:
            scores = parallel(images.cuda(non_blocking=True))
            loss = nn.functional.cross_entropy(scores, labels.cuda(non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            dist.all_reduce(loss.detach())
            print(digest(loss))
            torch.cuda.empty_cache()
        survive_out_of_memory()


@torch.no_grad()
def replay_graph(model):
    images = torch.randn(64, 3, 32, 32, device="cuda")
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        model(images)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scores = model(images)
    for _ in range(3):
        images.copy_(torch.randn_like(images))
        torch.cuda.empty_cache()
        graph.replay()
        print(digest(scores))


def main():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(25088, 10)
    ).cuda()
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
        train(model)
        replay_graph(model.eval())
        dist.destroy_process_group()
    print("finished")


if __name__ == "__main__":
    main()
