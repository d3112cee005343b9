"""Photon counters' files, packed from their makers' descriptions with no code of the product's."""

import io
import struct
import zipfile

import numpy as np

PERIOD_S = 12.5e-9
RECORD_TYPES = {"T3": 0x00010307, "PicoHarp": 0x00010303, "T2": 0x00010207}


def photons(counts, starts, lengths, random):
    """Ticks, detectors and bins for counts (pictures, detectors, bins), spread in each picture."""
    picture, detector, arrival = (
        np.repeat(at, counts.ravel()) for at in np.indices(counts.shape).reshape(3, -1)
    )
    lengths = np.broadcast_to(lengths, len(counts))
    return np.asarray(starts)[picture] + random.integers(lengths[picture]), detector, arrival


def records(events, markers, kind="T3"):
    """The 32-bit records of photons, and of ``markers``: the ticks of each line."""
    ticks, detector, arrival = events
    masks = np.concatenate([[], *(np.full(len(at), 1 << line - 1) for line, at in markers.items())])
    masks, times = masks.astype(np.int64), np.concatenate([*markers.values(), ticks]).astype(int)
    if kind == "PicoHarp":
        wrap, overflow = 2**16, 15 << 28
        fields = [15 << 28 | masks << 16, (detector + 1) << 28 | arrival << 16]
    else:
        wrap, overflow = 2**10 if kind == "T3" else 2**25, 127 << 25 | 1
        fields = [1 << 31 | masks << 25, detector << 25 | (arrival << 10) * (kind == "T3")]
    wraps = np.arange(wrap, times.max() + 1, wrap)
    words = np.concatenate([np.full(len(wraps), overflow), np.concatenate(fields) | times % wrap])
    return words[np.argsort(np.concatenate([wraps, times]), kind="stable")].astype("<u4")


def write_ptu(path, words, bin_s, kind="T3", **tags):
    tags = {
        "Measurement_Mode": 2 if kind == "T2" else 3,
        "TTResultFormat_TTTRRecType": RECORD_TYPES[kind],
        "TTResultFormat_BitsPerRecord": 32,
        "TTResult_NumberOfRecords": len(words),
        "MeasDesc_GlobalResolution": PERIOD_S,
        "MeasDesc_Resolution": bin_s,
    } | tags
    header = b"PQTTTR\0\0" + b"1.0.00\0\0"
    for name, value in tags.items():
        code, form = (0x20000008, "d") if isinstance(value, float) else (0x10000008, "q")
        header += struct.pack(f"<32siI{form}", name.encode(), -1, code, value)
    path.write_bytes(
        header + struct.pack("<32siIq", b"Header_End", -1, 0xFFFF0008, 0) + words.tobytes()
    )
    return path


def write_sdt(path, blocks, bin_s, modules=None, compressed=False, sync_hz=0.0, increment=1):
    """Each block is a curve, curves (n, bins), or an image of them (y, x, bins)."""
    bins, gain = blocks[0].shape[-1], 4
    info = b"*IDENTIFICATION\r\n  ID        : \x04SPC Setup & Data File\x04\r\n*END\r\n\r\n"
    settings = bytearray(512)
    struct.pack_into("<fh", settings, 64, bin_s * bins * gain, gain)
    struct.pack_into("<h", settings, 82, bins)
    struct.pack_into("<h", settings, 113, increment)
    if blocks[0].ndim == 3:
        struct.pack_into("<4i", settings, 173, *blocks[0].shape[1::-1], 1, 1)
    for offset in (231, 247):  # The least and the greatest rate of the laser's pulses.
        struct.pack_into("<f", settings, offset, sync_hz)
    first, body = 42 + len(info) + len(settings), b""
    for number, block in enumerate(blocks):
        data = stored = (block * increment).astype("<u2").tobytes()
        if compressed:
            with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("data_block", data)
            stored = packed.getvalue()
        start, kind = first + len(body) + 22, 1 | 0x60 * (block.ndim == 3) | 0x1000 * compressed
        label = number | (modules[number] if modules else 0) << 24
        body += struct.pack("<2xIIHhII", start, start + len(stored), kind, 0, label, len(data))
        body += stored
    places = (42, len(info), 0, 0, first, len(blocks), len(data), first - 512, 1, 512)
    header = struct.pack("<hihiHihIihhHIHH", 0x28F, *places, 0x5555, 0, 0, 0x55AA)
    path.write_bytes(header + info + settings + body)
    return path
