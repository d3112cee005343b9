"""Opening the devices that a setup names, and leaving them dark and closed whatever happens."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from codedlight.core.errors import InputError
from codedlight.hardware.config import Device, Hardware
from codedlight.hardware.devices import DeviceError, Instrument
from codedlight.hardware.drivers import alp, micromanager, ni
from codedlight.hardware.session import Recorder
from codedlight.io.formats.folders import locate

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def connect(recorder: Recorder, hardware: Hardware, folder: Path, opened: ExitStack) -> Instrument:
    """The devices that this acquisition needs. ``opened`` closes them. Files lie in ``folder``."""
    needs = [*recorder.devices, *["laser"] * bool(hardware.laser)]
    needs += ["stage"] * (hardware.z_planes > 1) + ["xy_stage"] * bool(hardware.grid)
    tables = {name: getattr(hardware, name) for name in needs}
    named = [table for table in vars(hardware).values() if isinstance(table, Device)]
    any_real = any(table.driver != "virtual" for table in named)
    for name, table in tables.items():
        # A virtual device must never slip in among real ones unasked.
        if any_real and (table is None or "driver" not in table.model_fields_set):
            raise InputError(f"[hardware.{name}] driver is missing. Add it to the setup.")
    simulated = [name for name, table in tables.items() if not table or table.driver == "virtual"]
    devices: dict[str, Any] = {}
    if simulated:
        virtual = recorder.virtual(folder)
        devices = {name: getattr(virtual, name) for name in simulated}
        devices["before_time_point"] = virtual.before_time_point
        partly = f"from a partly virtual instrument ({', '.join(simulated)})"
        devices["origin"] = virtual.origin if len(simulated) == len(tables) else partly
    drivers: dict[str, Any] = {"alp": alp.Alp, "ni": ni.Counter, **recorder.drivers()}
    cores: dict[Path, Any] = {}
    for name, table in tables.items():
        if name in simulated:
            continue
        if table.driver == "micro-manager":
            config = locate(folder, table.config)
            if config not in cores:
                cores[config] = opened.enter_context(micromanager.core_of(config))
            devices[name] = micromanager.device(name, cores[config], table)
        else:
            devices[name] = opened.enter_context(closing(drivers[table.driver](table)))
    if shuttered := [core for core in cores.values() if core.getShutterDevice()]:
        devices.setdefault("laser", micromanager.Laser(shuttered))
    return Instrument(**devices)


class Guard:
    """Turns the first request to stop into an exception, and holds back any during clean-up."""

    def __init__(self) -> None:
        self.cleaning_up = False
        self.pending: BaseException | None = None

    def handle(self, number: int, frame: object) -> None:
        stop = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        if self.cleaning_up:
            self.pending = stop
        else:
            self.cleaning_up = True
            raise stop


@contextmanager
def guarded() -> Iterator[Guard]:
    """While this lasts, Ctrl-C, SIGTERM and a closed terminal all unwind through ``finally``."""
    guard = Guard()
    with ExitStack() as handlers:
        for name in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) not in (signal.SIG_IGN, None):
                handlers.callback(signal.signal, number, signal.signal(number, guard.handle))
        yield guard
    if guard.pending:
        raise guard.pending


@contextmanager
def ending_dark(instrument: Instrument, guard: Guard) -> Iterator[None]:
    """Turn the light off at the end, undisturbed. If that fails, say so beside the cause."""
    try:
        instrument.lights_off()
        yield
        guard.cleaning_up = True
        instrument.lights_off()
    except BaseException as cause:
        guard.cleaning_up = True
        try:
            instrument.lights_off()
        except Exception as error:
            reason = cause if isinstance(cause, InputError | OSError) else error
            raise DeviceError(f"{reason} THE LIGHT MAY STILL BE ON: switch it off.") from cause
        raise
