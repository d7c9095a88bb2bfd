"""The program that a worker process runs: some environments, stepped on the parent's command.

The arrays lie in shared memory, so a command is one byte and a good reply is empty. Any other
reply is a pickled exception.
"""

import fcntl
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import EnvError, explain
from steadygrad.envs.host.in_process import InProcess
from steadygrad.errors import InputError

START, ADVANCE = b"s", b"a"


def main(channel: int, lifeline: int, memory: int) -> None:
    for descriptor in (channel, lifeline, memory):
        os.set_inheritable(descriptor, False)
    # The parent saves first and then closes us. Unlike SIG_IGN, a handler is not inherited by
    # the programs that an environment starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _die_with_parent(lifeline)
    with Connection(channel) as parent, suppress(EOFError, ConnectionError):
        _serve(parent, memory)


def _serve(parent: Connection, memory: int) -> None:
    setup = parent.recv_bytes()
    try:
        source, contract, num_envs, share = pickle.loads(setup)
        buffers = Buffers.allocate(contract, num_envs).in_file(memory)
        simulator = InProcess.make(source, contract, buffers.view(share), share.start)
    except Exception as error:
        parent.send(InputError(f"A worker process could not start: {explain(error)}"))
        return
    with simulator:
        parent.send_bytes(b"")
        commands = {START: simulator.start, ADVANCE: simulator.advance}
        while True:
            command = commands[parent.recv_bytes()]
            try:
                command()
            except EnvError as error:
                parent.send(EnvError(share[error.env_index or 0], error.problem))
            except InputError as error:
                parent.send(error)
            else:
                parent.send_bytes(b"")


def _die_with_parent(lifeline: int) -> None:
    """Kill this process group when the pipe's other end closes, as it does if the parent dies."""
    if sys.platform == "linux":
        # The kernel sends the signal, so it works even if an environment hangs holding the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
