"""The keys that ``init`` explains in a single-pixel ``setup.toml``."""

from codedlight.io.survey import AXES, TRUTH, VARIABLE, Key

TEMPLATE = {
    "image": [
        Key("shape", [128, 128], "rows, columns: a whole multiple of the patterns' shape"),
        Key("pixel_um", 0.65, "an image pixel's size at the specimen"),
    ],
    "patterns": [
        Key("file", "patterns.npy", "(count, y, x), flattened rows or columns, or bitmaps"),
        VARIABLE,
        Key("family", "hadamard", 'instead of a file: "hadamard", "fourier" or "random"'),
        Key("order", "natural", 'of a Hadamard family, such as "sequency", "walsh-2d", "spyrit"'),
        Key("steps", 4, "of a Fourier family: 3 or 4 fringes for each frequency"),
        Key("transposed", True, "if each pattern filled the mirrors column by column"),
        Key("indices", "shown.csv", "a file or list of the patterns shown, counted from 0"),
        Key("shape", [32, 32], "of one pattern, where the file does not say"),
        Key("count", 164, "how many were shown, if not all"),
        Key("per_frame", 60, "how many make one image, if sets of them are shown in turn"),
    ],
    "readings": [
        Key(
            "file", "readings.csv", "one reading a line, one frame a row, a raw trace, .ptu or .sdt"
        ),
        VARIABLE,
        Key("mode", "pairs", '"pairs" (pattern, complement, ...), "differences" or "single"'),
        Key("unit", "photons", "for photon counts; without it the noise is estimated"),
        Key("pattern_us", 100, "how long one reading lasts"),
        Key("dark_counts_per_s", 50, "with the light off"),
        Key("dead_time_ns", 20, "the counter's pulse-pair resolution"),
        Key("offset", 0.1, "what a reading is with no light"),
        Key("inverted", True, "if the reading falls as the light rises"),
        Key("swapped", True, "if each complement came before its pattern"),
        Key("complement_gain", 0.95, "a complement's light over a pattern's"),
        Key("trace_period", 12.5, "samples a picture, if a raw trace's steps are not found"),
        Key("trace_start", 2400, "the sample at which its first picture begins, likewise"),
        Key("response", "irf.ptu", "the measured instrument response, for arrival times"),
        Key("picture_marker", 1, "the marker line of a .ptu that begins pictures, if not found"),
        Key("detectors", [0, 1], "the inputs of a .ptu or .sdt to read, counted from 0"),
    ],
    "optics": [
        Key("blur_px", 0.8, "confocal: the mirrors' blur on the specimen, in image pixels"),
        Key("haze", 0.3, "the light from out of focus, over that from in focus"),
        Key("haze_px", 8.0, "the mirrors' blur where the haze comes from"),
    ],
    "axes": [
        *AXES,
        Key("wavelengths_nm", [510, 530, 550], "of each channel, to solve them as one spectrum"),
        Key("bin_ns", 0.39, "the width of one arrival-time bin"),
        Key("period_ns", 12.5, "from one laser pulse to the next"),
    ],
    "truth": TRUTH,
}
