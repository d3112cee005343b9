"""The [optics] table: the objective, the camera, the light and the specimen's medium."""

from itertools import chain
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from codedlight.core.schema import Table, listed, within
from codedlight.core.settings import MOST_DEPTHS

WAVELENGTH_RANGE_NM = (150, 15_000)
"""Deep ultraviolet to mid infrared. Anything outside was typed in another unit."""
FARTHEST_FOCUS_UM = 1e5
"""More than any objective's working distance."""
PIXELS_A_PERIOD = (0.25, 1000)
"""Camera pixels across λ / NA. A 2× lens on 13 µm pixels has 0.8, and a 100× on 1 µm has 70."""
LARGEST_DRY_APERTURE, OIL_INDEX = 0.96, 1.52
"""An objective of larger aperture is taken to be immersed in oil."""
LEAST_LIQUID_INDEX = 1.25
"""Water has 1.33, and no mounting liquid has much less."""


PerChannel = Annotated[tuple[float, ...], BeforeValidator(listed)]
"""One number, or one for each colour channel."""


class Optics(Table):
    """The objective, the camera and the light's colour."""

    wavelength_nm: PerChannel
    numerical_aperture: float
    magnification: PositiveFloat
    camera_pixel_um: float
    defocus_um: PerChannel = Field((0.0,), min_length=1)
    medium_index: float | None = None
    """As stated. ``index`` is the value in use."""
    bandwidth_nm: float = Field(0.0, ge=0)
    vignetting: bool = False
    """Stored setups may hold it. It has no effect, since every tile fits its frames' shading."""
    aberrations_rad: tuple[tuple[float, ...], ...] = ()
    """For each channel, the pupil's Zernike terms from astigmatism upwards."""
    depths_um: tuple[float, ...] = ()
    """A thick specimen's slices, as ascending distances from the plane of ``defocus_um``."""

    @model_validator(mode="after")
    def _physically_possible(self) -> Self:
        for wavelength in self.wavelength_nm or (0,):
            remedy = "Give it in nanometres: green is 520."
            within("wavelength_nm", wavelength, *WAVELENGTH_RANGE_NM, remedy)
        if not 0 < self.numerical_aperture <= 1.7:
            raise ValueError(
                f"numerical_aperture = {self.numerical_aperture:g} is impossible. "
                "Give the number on the objective, such as 0.1."
            )
        remedy = "Give its refractive index: air has 1, water 1.33 and immersion oil 1.52."
        within("medium_index", self.index, 1, 4, remedy)
        if self.index <= self.numerical_aperture and self.index < LEAST_LIQUID_INDEX:
            raise ValueError(
                f"no light leaves a specimen of medium_index = {self.index:g} at "
                f"numerical_aperture = {self.numerical_aperture:g}. Give the mounting medium's "
                "index (water has 1.33), or for a dry specimen an aperture of 0.95."
            )
        remedy = "Give the sensor's own pitch in micrometres, such as 6.5."
        within("camera_pixel_um", self.camera_pixel_um, 0.3, 200, remedy)
        remedy = "Give the LED's full width at half maximum, such as 20."
        within("bandwidth_nm", self.bandwidth_nm, 0, min(self.wavelength_nm) / 3, remedy)
        for key in ("defocus_um", "aberrations_rad"):
            if len(getattr(self, key)) not in (0, 1, len(self.wavelength_nm)):
                raise ValueError(f"{key} needs one entry, or one for each wavelength.")
        for z in self.defocus_um:
            within("defocus_um", z, -FARTHEST_FOCUS_UM, FARTHEST_FOCUS_UM, "Give micrometres.")
        for z in self.depths_um:
            within("depths_um", z, -FARTHEST_FOCUS_UM, FARTHEST_FOCUS_UM, "Give micrometres.")
        if (
            self.depths_um != tuple(sorted(set(self.depths_um)))
            or len(self.depths_um) > MOST_DEPTHS
        ):
            raise ValueError(f"depths_um needs up to {MOST_DEPTHS} depths, in ascending order.")
        for term in chain(*self.aberrations_rad):
            within("a term of aberrations_rad", term, -100, 100, "Give radians, as calibrate does.")
        return self

    @model_validator(mode="after")
    def _camera_suits_objective(self) -> Self:
        aperture, magnification = self.numerical_aperture, self.magnification
        if magnification <= aperture:  # By the sine condition, the camera sees NA / magnification.
            raise ValueError(
                f"magnification = {magnification:g} is impossible at numerical_aperture = "
                f"{aperture:g}. Give the image's size over the specimen's, such as 4."
            )
        for wavelength_nm in self.wavelength_nm:
            period_um = wavelength_nm / 1000 / aperture
            if not PIXELS_A_PERIOD[0] <= period_um / self.pixel_um <= PIXELS_A_PERIOD[1]:
                raise ValueError(
                    f"the objective resolves {period_um:.3g} µm, but a camera pixel spans "
                    f"{self.pixel_um:.3g} µm of the specimen. Check magnification, "
                    "numerical_aperture and camera_pixel_um, which is the sensor's own pitch."
                )
        return self

    @property
    def pixel_um(self) -> float:
        """The camera's pixel, as seen at the specimen."""
        return self.camera_pixel_um / self.magnification

    @property
    def index(self) -> float:
        """The refractive index around the specimen. Unless stated, the objective's immersion."""
        if self.medium_index is not None:
            return self.medium_index
        if self.numerical_aperture <= LARGEST_DRY_APERTURE:
            return 1.0
        return max(OIL_INDEX, self.numerical_aperture / LARGEST_DRY_APERTURE)

    @property
    def depth_of_field_um(self) -> float:
        """nλ / NA², in the first colour."""
        return self.index * self.wavelength_nm[0] / 1000 / self.numerical_aperture**2

    def with_aperture(self, measured: float) -> Self:
        """The same optics with a fitted aperture, which neither changes nor exceeds the medium."""
        ceiling = max(LARGEST_DRY_APERTURE * min(self.index, OIL_INDEX), self.numerical_aperture)
        fitted = self.replace(numerical_aperture=min(round(measured, 4), ceiling))
        return fitted if fitted.index == self.index else fitted.replace(medium_index=self.index)
