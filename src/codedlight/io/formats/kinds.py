"""Which format a file or folder is in. A file's suffix tells, in any letter case."""

from pathlib import Path

TIFF_SUFFIXES = (".tif", ".tiff", ".btf")
PICTURE_SUFFIXES = (".png", ".bmp", ".jpg", ".jpeg", ".pgm")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, *PICTURE_SUFFIXES)
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
CONTAINER_SUFFIXES = (".npy", ".npz", ".mat", ".tdms", *HDF5_SUFFIXES)
PHOTON_SUFFIXES = (".ptu", ".sdt")
TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".lvm", ".asc")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")

RESULT_KEY = "codedlight"
"""A result keeps its record under this key: in a Zarr store's attributes, or in its OME-XML."""


def is_image(path: Path) -> bool:
    """Whether a file is a TIFF or a picture."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_container(path: Path) -> bool:
    """Whether a file holds named arrays."""
    return path.suffix.lower() in CONTAINER_SUFFIXES


def is_photons(path: Path) -> bool:
    """Whether a file is a photon counter's own, or a folder holds a run of Becker & Hickl's."""
    if path.is_dir():
        return any(path.glob("*.[sS][dD][tT]"))
    return path.suffix.lower() in PHOTON_SUFFIXES


def is_time_tags(path: Path) -> bool:
    """Whether a file is PicoQuant's, with a record for each photon."""
    return path.suffix.lower() == ".ptu"


def is_matlab(path: Path) -> bool:
    """Whether a file is MATLAB's, whose users put (y, x) first and flatten by columns."""
    return path.suffix.lower() == ".mat"


def is_zarr(path: Path) -> bool:
    """Whether a path is a Zarr store."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def is_folder(path: Path) -> bool:
    """Whether a path is an ordinary folder of files, which a Zarr store is not."""
    return path.is_dir() and not is_zarr(path)
