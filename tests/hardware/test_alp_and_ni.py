"""The real ALP4lib and nidaqmx, on stand-ins for the makers' binaries that are wired together."""

import ctypes
import itertools
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import codedlight
from codedlight import InputError
from codedlight.api.acquisition import acquire
from codedlight.hardware.config import CounterTable
from codedlight.hardware.drivers import ni
from codedlight.singlepixel.acquisition import counting, readings

ALP4 = pytest.importorskip("ALP4")
daqmx = pytest.importorskip("nidaqmx._lib")

PATTERNS = np.random.default_rng(0).choice([-1, 1], (5, 4, 4))
SPECIMEN = np.random.default_rng(1).integers(10**6, 10**7, (4, 4))
"""So bright that the card's 32 bits wrap every few frames."""
FRAME = np.stack([((sign == PATTERNS) * SPECIMEN).sum(axis=(1, 2)) for sign in (1, -1)], 1).ravel()
DEVICES = {"projector": {"driver": "alp"}, "counter": {"driver": "ni", "device": "Dev1"}}
PHOTONS = "/Dev1/PFI0"
ARM_TYPE, ARM_SOURCE, DIGITAL_EDGE = 0x1414, 0x1417, 10150
PAUSE_TYPE, PAUSE_SOURCE, PAUSE_WHEN, DIGITAL_LEVEL, LOW = 0x1366, 0x1379, 0x1380, 10152, 10214


class Library:
    """C functions as ctypes gives them. Each is the ``target``'s method of the same name."""

    def __init__(self, target, lost_code):
        self._target, self._lost_code = target, lost_code

    def __getattr__(self, name):
        method = getattr(self._target, name)

        def call(*arguments):
            for kind, argument in zip(call.argtypes or (), arguments, strict=False):
                kind.from_param(argument)
            if self._target.lost and "ErrorInfo" not in name:
                return self._lost_code
            plain = (
                one if isinstance(one, ctypes.Array) else getattr(one, "value", one)
                for one in arguments
            )
            return method(*plain) or 0

        call.argtypes = None
        setattr(self, name, call)
        return call


def give(pointer, value):
    pointer._obj.value = value


def give_text(text, size, buffer):
    """Asked with no room, NI-DAQmx says how much it needs."""
    if not size:
        return len(text) + 1
    buffer.value = text
    return 0


class Mirrors:
    """The ALP API. It plays a sequence at once, and hands the card a pulse for each picture.

    New memory is not dark until something is put there.
    """

    def __init__(self, card):
        self.card, self.shape, self.memory, self.lost = card, (768, 1024), 100, False
        self.sequences, self.numbers, self.allocated, self.lit = {}, itertools.count(0), False, True

    def free(self):
        return self.memory - sum(len(one.light) for one in self.sequences.values())

    def AlpDevAlloc(self, number, flags, device):
        self.allocated = True

    def AlpDevFree(self, device):
        self.allocated = False

    def AlpDevInquire(self, device, what, answer):
        give(answer, {2021: 1, 2057: self.shape[0], 2058: self.shape[1], 2003: self.free()}[what])

    def AlpSeqAlloc(self, device, bits, count, answer):
        if count > self.free():
            return 1007
        give(answer, number := next(self.numbers))
        self.sequences[number] = SimpleNamespace(light=np.ones(count, int), controls={2100: 1})
        return 0

    def AlpSeqFree(self, device, number):
        del self.sequences[number]

    def AlpSeqControl(self, device, number, what, value):
        self.sequences[number].controls[what] = value

    def AlpSeqTiming(self, device, number, lit_us, picture_us, delay_us, pulse_us, trigger_us):
        assert 0 < pulse_us < picture_us
        self.sequences[number].picture_us = picture_us

    def AlpSeqInquire(self, device, number, what, answer):
        give(answer, 44 if what == 2211 else self.sequences[number].picture_us)

    def AlpSeqPut(self, device, number, offset, count, address):
        sequence, (height, width) = self.sequences[number], self.shape
        packed = sequence.controls.get(2110) == 2
        row_bytes = {1024: 128, 1920: 256}[width] if packed else width
        data = np.frombuffer(ctypes.string_at(address, count * height * row_bytes), np.uint8)
        side = height // 4
        rows = data.reshape(count, height, row_bytes)[:, side // 2 :: side]
        on = np.unpackbits(rows, axis=-1) if packed else rows >> 7
        on = on[..., (width - height + side) // 2 :: side][..., :4]
        sequence.light[offset : offset + count] = (on * SPECIMEN).sum(axis=(1, 2))

    def AlpProjStart(self, device, number):
        sequence = self.sequences[number]
        assert sequence.controls[2104] == 2106
        self.card.see(np.tile(sequence.light, sequence.controls[2100]), sequence.picture_us)
        # With no dark phase, the mirrors keep the last picture.
        self.lit = bool(sequence.light[-1])

    def AlpDevHalt(self, device):
        pass

    AlpProjWait = AlpDevHalt


class Card:
    """NI-DAQmx. ``faults`` may change the pictures at which a lit run's sync pulses come.

    Its clock, ``now_us``, moves on with every call that starts or reads a task. A counter counts
    from its start, or from its arm trigger if it has one.
    """

    def __init__(self):
        self.tasks, self.numbers, self.lost, self.faults = {}, itertools.count(1), False, []
        self.now_us, self.idle_per_us, self.inputs = 0, 0, b"Dev1/ai0, Dev1/ai1"
        self.delays_us = itertools.cycle([30_000, 700, 2_100])

    def wait(self, microseconds, gate=None):
        self.now_us += microseconds
        for task in self.tasks.values():
            if task.armed and task.triggers.get(PAUSE_SOURCE) in (None, gate):
                task.count += microseconds * (self.idle_per_us if task.source == PHOTONS else 20)

    def see(self, light, picture_us):
        pictures = np.arange(len(light), dtype=float)
        if self.faults and light.any():
            pictures = self.faults.pop(0)(pictures)
        self.wait(1234)
        totals = np.concatenate([[0], np.cumsum(light + self.idle_per_us * picture_us)])
        sources = {
            PHOTONS: np.interp(pictures, np.arange(len(totals)), totals),
            "/Dev1/20MHzTimebase": pictures * picture_us * 20.0002,
        }
        for task in self.tasks.values():
            if task.armed and task.clock == "/Dev1/PFI1":
                counts = task.count + sources[task.source]
                task.samples += (counts.astype(np.int64) % 2**32).tolist()

    def DAQmxCreateTask(self, name, answer):
        give(answer, number := next(self.numbers))
        self.tasks[number] = SimpleNamespace(
            armed=False, started=False, clock=None, samples=[], triggers={}, count=0, kind="ci"
        )

    def DAQmxClearTask(self, task):
        del self.tasks[task]

    def DAQmxGetDeviceAttribute(self, device, attribute, text, size):
        assert attribute == 0x231E
        return self.inputs and give_text(self.inputs, size, text)

    def DAQmxCreateCICountEdgesChan(self, task, counter, *_):
        assert counter not in [getattr(other, "counter", None) for other in self.tasks.values()]
        self.tasks[task].counter = counter

    def DAQmxCreateCOPulseChanTime(self, task, counter, name, units, idle, delay_s, low_s, high_s):
        self.DAQmxCreateCICountEdgesChan(task, counter)
        vars(self.tasks[task]).update(kind="co", high_us=round(high_s * 1e6), pin="PFI13")

    def DAQmxCreateAIVoltageChan(self, task, channel, *_):
        assert channel.encode() in self.inputs
        self.tasks[task].kind = "ai"

    def DAQmxCreateDIChan(self, task, *_):
        self.tasks[task].kind = "di"

    def DAQmxSetChanAttribute(self, task, channel, attribute, value):
        setattr(self.tasks[task], {0x18C7: "source", 0x18E1: "pin"}[attribute], value.decode())

    def DAQmxSetTrigAttribute(self, task, attribute, value):
        self.tasks[task].triggers[attribute] = value.decode() if type(value) is bytes else value

    def DAQmxCfgSampClkTiming(self, task, source, *_):
        self.tasks[task].clock = source

    def DAQmxStartTask(self, number):
        task = self.tasks[number]
        assert not task.started
        self.wait(next(self.delays_us))
        task.started = True
        if task.kind == "ci":
            task.armed = task.triggers.get(ARM_TYPE) != DIGITAL_EDGE
        elif task.kind == "co":
            assert not task.pin, "the pulse would drive whatever is wired there"
            self.wait(task.high_us, gate=f"/{task.counter}InternalOutput".replace("ctr", "Ctr"))
        elif task.clock is not None:  # Only a timed task has a start trigger.
            for other in self.tasks.values():
                if other.triggers.get(ARM_SOURCE) == f"/Dev1/{task.kind}/StartTrigger":
                    other.armed = other.started

    def DAQmxStopTask(self, task):
        self.tasks[task].started = False

    def DAQmxWaitUntilTaskDone(self, task, seconds):
        pass

    def DAQmxReadCounterScalarU32(self, number, timeout, answer, reserved):
        task = self.tasks[number]
        assert task.triggers.get(PAUSE_WHEN) == LOW
        assert task.triggers.get(PAUSE_TYPE) == DIGITAL_LEVEL
        self.wait(next(self.delays_us))
        give(answer, task.count % 2**32)

    def DAQmxGetReadAttribute(self, task, attribute, answer):
        give(answer, {0x1223: min(len(self.tasks[task].samples), 37), 0x217B: 1}[attribute])

    def DAQmxReadCounterU32Ex(self, task, count, timeout, fill, out, size, answer, reserved):
        samples = self.tasks[task].samples
        out[:], samples[:] = samples[:count], samples[count:]
        give(answer, count)

    def DAQmxGetTaskAttribute(self, task, attribute, text, size):
        return 0

    def DAQmxGetSystemInfoAttribute(self, attribute, answer):
        give(answer, 25)

    def DAQmxGetExtendedErrorInfo(self, text, size):
        return 0


@pytest.fixture
def bench(monkeypatch):
    card = Card()
    mirrors, importer = Mirrors(card), daqmx.lib_importer
    binary = daqmx.DaqFunctionImporter(Library(card, -88709))
    for name, value in {"_windll": binary, "_cdll": binary, "_encoding": "utf-8"}.items():
        monkeypatch.setattr(importer, name, value)
    loader = {"CDLL": lambda path: Library(mirrors, 1012)}
    monkeypatch.setattr(ALP4, "ct", SimpleNamespace(**vars(ctypes) | loader))
    monkeypatch.setattr(ALP4, "platform", SimpleNamespace(system=lambda: "Linux"))
    monkeypatch.setattr(counting, "SILENCE_S", 0.01)
    monkeypatch.setattr(counting, "DARK_S", 0.002)
    return SimpleNamespace(card=card, mirrors=mirrors)


@pytest.fixture
def setup(spi):
    return spi(image={"shape": (4, 4)}, patterns={"array": PATTERNS}, hardware=DEVICES)


@pytest.mark.parametrize("shape", [(768, 1024), (1080, 1920), (800, 1280)])
def test_counts_are_exact_across_the_wrap_on_each_kind_of_array(bench, setup, tmp_path, shape):
    bench.mirrors.shape = shape
    done = acquire(setup, tmp_path, time_points=30)
    capture = codedlight.load(tmp_path)
    np.testing.assert_array_equal(capture.data, [FRAME] * 30)
    assert (capture.setup.origin, capture.setup.axes.interval_s) == (None, pytest.approx(0.001))
    assert not any([done.problems, bench.mirrors.lit, bench.mirrors.allocated, bench.card.tasks])


def test_a_sequence_too_long_for_the_memory_goes_in_parts(bench, setup, tmp_path):
    bench.mirrors.memory = 6
    acquire(setup, tmp_path, time_points=2)
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, [FRAME] * 2)


@pytest.mark.parametrize("inputs", [b"Dev1/ai0", b""], ids=["multifunction", "counters only"])
def test_both_counters_start_at_one_moment(bench, inputs):
    bench.card.idle_per_us, bench.card.inputs = 3, inputs
    with closing(ni.Counter(CounterTable(**DEVICES["counter"]))) as counter:
        counter.arm(100)
        bench.card.see(np.zeros(5, int), 100)
        totals, times_s = counter.read()
    np.testing.assert_allclose(totals / times_s, [3e6] * 5, rtol=1e-4)


def test_a_count_lasts_as_long_as_asked_however_slowly_the_card_answers(bench):
    bench.card.idle_per_us = 2000  # The card's 32 bits wrap within these counts.
    with closing(ni.Counter(CounterTable(**DEVICES["counter"]))) as counter:
        counts = [counter.count(seconds) for seconds in (1e-4, 1e-4, 1, 1, 1)]
    assert counts == [2e5, 2e5, 2e9, 2e9, 2e9]


FAULTS = {
    "the first missed": lambda pulses: pulses[1:],
    "one missed": lambda pulses: np.delete(pulses, 4),
    "a frame's worth missed": lambda pulses: np.delete(pulses, range(1, min(11, len(pulses) - 1))),
    "the rest missed": lambda pulses: pulses[: len(pulses) // 2],
    "a stray first": lambda pulses: np.insert(pulses, 0, -1),
    "a stray first, off the beat": lambda pulses: np.insert(pulses, 0, -0.4),
}


@pytest.mark.parametrize("frames", [1, 6])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_sync_pulse_is_reported_and_shifts_nothing(bench, setup, tmp_path, fault, frames):
    bench.card.faults = [FAULTS[fault]]
    done = acquire(setup, tmp_path, time_points=frames)
    np.testing.assert_array_equal(np.atleast_2d(codedlight.load(tmp_path).data), [FRAME] * frames)
    assert "pulse" in done.problems[0]


@pytest.mark.parametrize("fault", ["the first missed", "a stray first, off the beat"])
def test_a_false_start_records_nothing_even_if_the_run_is_stopped(bench, setup, tmp_path, fault):
    bench.card.faults, stop = [FAULTS[fault]], threading.Event()
    stop.set()
    acquire(setup, tmp_path, time_points=600, stop=stop)
    assert (codedlight.load(tmp_path).data[:] == FRAME).all()
    assert not list(tmp_path.glob("unverified*"))


def test_a_run_whose_pulses_do_not_add_up_is_set_aside(bench, setup, tmp_path):
    bench.card.faults = [FAULTS["a stray first"]]
    acquire(setup, tmp_path, time_points=6)
    assert np.load(tmp_path / "unverified-1.npy")[0].tolist() == [0, *FRAME[:-1]]


@pytest.fixture
def cycling(setup):
    """Five sets of one pair each, so that a frame's counts tell which set it was read with."""
    return setup.replace(patterns={"array": PATTERNS, "per_frame": 1})


def in_turn(frames):
    return FRAME.reshape(5, 2)[np.arange(frames) % 5]


@pytest.mark.parametrize("fault", FAULTS)
def test_every_frame_keeps_its_set_whichever_pulse_goes_wrong(bench, cycling, tmp_path, fault):
    # The first run is cut short in mid-cycle, so the faulty one begins with another set due.
    bench.card.faults = [lambda pulses: pulses[:7], FAULTS[fault]]
    done = acquire(cycling, tmp_path, time_points=13)
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, in_turn(13))
    assert len(done.problems) >= 2


def test_a_spoiled_frame_costs_one_cycle_and_times_show_the_gap(bench, cycling, tmp_path):
    bench.card.faults = [lambda pulses: np.delete(pulses, 5)]
    acquire(cycling, tmp_path, time_points=13)
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, in_turn(13))
    frames_apart = np.diff(np.load(tmp_path / "times.npy")[:8]) / 200e-6
    np.testing.assert_allclose(frames_apart, [1, 6, 1, 1, 1, 1, 1], atol=0.01)


def test_a_stream_that_is_stopped_in_mid_cycle_keeps_its_frames(bench, cycling, tmp_path):
    bench.card.faults, stop = [lambda pulses: np.delete(pulses[:25], 5)], threading.Event()
    stop.set()
    acquire(cycling, tmp_path, time_points=600, stop=stop)
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, in_turn(7))


def test_sets_stay_in_turn_from_one_run_to_the_next(bench, cycling, tmp_path, monkeypatch):
    monkeypatch.setattr(readings, "RUN_FRAMES", 7)
    assert not acquire(cycling, tmp_path, time_points=13).problems
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, in_turn(13))


@pytest.mark.parametrize("memory", [6, 4], ids=["a set at a time", "a picture at a time"])
def test_sets_stay_in_turn_in_a_small_memory(bench, cycling, tmp_path, memory):
    bench.mirrors.memory, bench.card.faults = (
        memory,
        [lambda pulses: pulses, FAULTS["the first missed"]],
    )
    done = acquire(cycling, tmp_path, time_points=7)
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, in_turn(7))
    assert "pause between frames" in done.notes[-1]
    assert "taken again" in done.problems[0]


def test_a_counter_of_one_channel_refuses_a_spectrum(bench, setup, tmp_path):
    with pytest.raises(InputError, match="one count a picture"):
        acquire(
            setup.replace(axes={"names": ["c"], "wavelengths_nm": [500, 550]}), tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


def test_a_sync_line_that_goes_dead_is_named(bench, setup, tmp_path):
    bench.card.faults = [lambda pulses: pulses[:25], *[lambda pulses: pulses[:0]] * 3]
    with pytest.raises(InputError, match=r"sync output.*recorded: 2"):
        acquire(setup, tmp_path, time_points=6)
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, [FRAME] * 2)
    assert not bench.mirrors.lit


@pytest.mark.parametrize(("device", "cause"), [("card", "photon counter"), ("mirrors", "BE ON")])
def test_an_unplugged_device_is_named(bench, setup, tmp_path, device, cause):
    def unplug(stage, done, total):
        getattr(bench, device).lost = done > 3

    with pytest.raises(InputError, match=cause):
        acquire(setup, tmp_path, time_points=30, progress=unplug)
    assert (codedlight.load(tmp_path).data[:] == FRAME).all()
    assert bench.mirrors.lit == (device == "mirrors")


def test_pictures_too_short_for_the_array_are_refused(bench, setup, tmp_path):
    with pytest.raises(InputError, match="pattern_us from 44"):
        acquire(setup.replace(readings={"mode": "pairs", "pattern_us": 20}), tmp_path)


@given(st.sets(st.integers(1, 59)), st.sets(st.integers(0, 58)), st.integers(1, 20))
def test_any_missed_and_stray_pulses_leave_each_count_with_its_picture(missed, stray, block):
    times = np.array(sorted({*range(61)} - missed | {at + 0.3 for at in stray}))
    pulses, found = counting.Pulses(4, 1.0), []
    for start in range(0, len(times), block):
        part = times[start : start + block]
        found += pulses.feed(part**2, part)[1].ravel().tolist()
    expected = [np.nan if {at, at + 1} & missed else 2 * at + 1 for at in range(60)]
    np.testing.assert_array_equal(found, expected)
