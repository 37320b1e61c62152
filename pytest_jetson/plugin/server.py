"""What `jetson_server` hands to a test."""

import os
from dataclasses import replace

from pytest_jetson.engines.command import Command, parse_variables
from pytest_jetson.engines.server.address import base_url, is_this_machine
from pytest_jetson.engines.server.target import RunningServer, StartedServer
from pytest_jetson.errors import JetsonError, naming
from pytest_jetson.gates.reference import Reference
from pytest_jetson.measure.remote import RemoteSource, remote_blank
from pytest_jetson.measure.target import PreparedTarget
from pytest_jetson.plugin.handles import Model
from pytest_jetson.plugin.inputs import RUNNING_SERVER, inputs_of
from pytest_jetson.plugin.item import ItemState
from pytest_jetson.records.results import Observation
from pytest_jetson.workloads.protocol import Runnable

_Target = RunningServer | StartedServer


class Server(Model):
    """It has `request`, `chat` and `soak`. A command is run afresh for each round."""

    def __init__(self, state: ItemState, targets: list[_Target], gguf: str | os.PathLike[str] | None) -> None:
        model = None if gguf is None else state.resources.model(gguf)
        new, *old = (PreparedTarget(target, model, is_ours=isinstance(target, StartedServer)) for target in targets)
        super().__init__(state, new, old[0] if old else None)
        self._targets, self._is_remote = targets, not is_this_machine(targets[0].address())
        if old and self._is_remote:
            raise JetsonError("against= needs a server on this machine, and url is another's")

    def _observe(self, workload: Runnable, name: str, old: PreparedTarget | None) -> tuple[Observation, Reference]:
        state = self._state
        if self._is_remote:
            blank = remote_blank(state.context, self._prepared, workload, name)
            reference = state.reference(blank)
            observation = RemoteSource(state.context, self._prepared, blank, reference).measure()
        else:
            observation, reference = super()._observe(workload, name, old)
        remarks = [remark for target in self._targets for remark in target.take_remarks()]
        if state.config.against and not old:
            remarks.append("--jetson-against swaps only engines. Give jetson_server the old command as against=")
        return replace(observation, remarks=(*observation.remarks, *remarks)), reference

    def __repr__(self) -> str:
        return "<Server>"


def open_server(
    state: ItemState,
    command: object,
    url: str | None,
    model: str | None,
    gguf: str | os.PathLike[str] | None,
    against: object,
    stop: object,
    env: object,
) -> Server:
    with state.noting_errors():
        if model is not None and not isinstance(model, str):
            raise JetsonError(f"model must be a name that the server lists, got {type(model).__name__}")
        if isinstance(command, str) and command.lstrip().startswith(("http://", "https://")):
            raise JetsonError("the first argument is a command. For a server that is running, pass url=")
        if gguf is not None:
            state.inputs.add(f"model {gguf}")
        if command is None:
            state.inputs.add(RUNNING_SERVER)
            return Server(state, [_running(url, model, against, stop, env)], gguf)
        targets: list[_Target] = [_started(state, command, url, model, stop, env)]
        if against is not None:
            with naming("against"):
                targets.append(_started(state, against, url, model, stop, env))
        return Server(state, targets, gguf)


def _running(url: str | None, model: str | None, against: object, stop: object, env: object) -> RunningServer:
    if url is None:
        raise JetsonError("jetson_server needs a command that starts a server, or the url= of one that is running")
    if stop is not None:
        raise JetsonError("stop= needs a command: a server that we did not start is never stopped")
    if against is not None:
        raise JetsonError("against= needs a command for the new server too, so that the two can alternate")
    return RunningServer(base_url(url), model, parse_variables(env))


def _started(
    state: ItemState, text: object, url: str | None, model: str | None, stop: object, env: object
) -> StartedServer:
    command = Command.parse(text, state.resources.base, stop, env)
    state.inputs.update(inputs_of(command))
    return StartedServer(command, url, model)
