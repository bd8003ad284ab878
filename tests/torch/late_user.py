"""python late_user.py STORE WAY: rank 1 of 2, which tells rank 0 of each thing that uses the group after its return."""

import atexit
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

USERS = ["executor", "thread", "handler from after the import", "handler from before the import"]


def send(user):
    import torch

    torch.distributed.send(torch.tensor(USERS.index(user)), 0)


def join(store):
    import libcomm  # noqa: F401
    import torch

    torch.distributed.init_process_group("libcomm", store=torch.distributed.FileStore(store, -1), rank=1, world_size=2)


def work(store, way):
    atexit.register(send, "handler from before the import")
    late = way.endswith(", joining late")
    if not late:
        join(store)
    returned = threading.Event()

    def in_executor():
        returned.wait()
        time.sleep(0.3)
        if late:
            join(store)
        atexit.register(send, "handler from after the import")
        send("executor")

    def in_thread():
        threading.main_thread().join()
        send("thread")

    ThreadPoolExecutor().submit(in_executor)
    threading.Thread(target=in_thread).start()
    returned.set()


if __name__ == "__main__":
    store, way = sys.argv[1:]
    if way == "script":
        work(store, way)
    else:
        worker = multiprocessing.get_context(way).Process(target=work, args=(store, way))
        worker.start()
        worker.join()
        sys.exit(worker.exitcode)
