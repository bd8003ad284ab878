"""Two replicas train under torchft's Manager. One is killed, and a new one is healed from the survivor."""

import multiprocessing
import os
import signal
from datetime import timedelta

import libcomm
import torch
import torch.distributed as dist
import torchft
from torchft._torchft import LighthouseServer
from torchft.process_group import ProcessGroupWrapper

LONG = timedelta(seconds=60)


class ProcessGroupLibcomm(ProcessGroupWrapper):
    def _create_pg(self, store, rank, world_size):
        return libcomm.process_group_from_store(store, rank, world_size, timeout=self._timeout)

    def getBackendName(self):
        return "torchft-libcomm"


def replica(name, lighthouse, results):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    torch.manual_seed(os.getpid())
    model = torch.nn.Linear(4, 1)
    adam = torch.optim.Adam(model.parameters())

    def load(state):
        model.load_state_dict(state[0])
        adam.load_state_dict(state[1])

    manager = torchft.Manager(
        pg=ProcessGroupLibcomm(LONG),
        load_state_dict=load,
        state_dict=lambda: [model.state_dict(), adam.state_dict()],
        min_replica_size=1,
        replica_id=name,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        hostname="127.0.0.1",
        lighthouse_addr=lighthouse,
        timeout=LONG,
    )
    optimizer = torchft.Optimizer(manager, adam)
    while manager.current_step() < 10:
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        if name == "doomed" and manager.current_step() == 4:
            manager.wait_quorum()
            os.kill(os.getpid(), signal.SIGKILL)
        # Not torchft's DDP, which in 0.2.0 fails an assertion after a failed allreduce on any backend.
        for parameter in model.parameters():
            manager.allreduce(parameter.grad).wait()
        optimizer.step()
    results.put(model.weight.tolist())
    manager.shutdown(wait=False)


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    server = LighthouseServer(bind="127.0.0.1:0", min_replicas=2, heartbeat_timeout_ms=2000)
    address, weights = f"http://127.0.0.1:{server.address().rpartition(':')[2]}", spawn.Queue()
    survivor, doomed, new = (
        spawn.Process(target=replica, args=[name, address, weights], daemon=True)
        for name in ("survivor", "doomed", "new")
    )
    survivor.start()
    doomed.start()
    doomed.join()
    assert doomed.exitcode == -signal.SIGKILL
    new.start()
    assert weights.get(timeout=2 * LONG.seconds) == weights.get(timeout=LONG.seconds)
    print("the replicas agree")
