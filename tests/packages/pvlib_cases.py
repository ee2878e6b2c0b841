"""Photovoltaic power and clear-sky spectra, against module parameters, panel orientation and the atmosphere."""

import numpy as np
import pvlib
from case import Case


def maximum_power(series_resistance, light_current, irradiance):
    diode = pvlib.pvsystem.calcparams_desoto(
        irradiance, 40.0, 0.004, 1.6, light_current, 2e-10, 300.0, series_resistance
    )
    return np.sum(pvlib.pvsystem.singlediode(*diode)["p_mp"])


def daily_yield(tilt, azimuth, zenith, sun_azimuth, dni, dhi):
    ghi = dni * np.cos(np.radians(zenith)) + dhi
    plane = pvlib.irradiance.get_total_irradiance(
        tilt, azimuth, zenith, sun_azimuth, dni, ghi, dhi, dni_extra=1367.0, model="perez"
    )["poa_global"]
    cell = pvlib.temperature.sapm_cell(plane, 20.0, 2.0, -3.47, -0.0594, 3.0)
    return np.sum(pvlib.pvsystem.pvwatts_dc(plane, cell, 300.0, -0.004))


def clear_sky_spectrum(water, turbidity):
    return pvlib.spectrum.spectrl2(40.0, 20.0, 25.0, 0.2, 101300.0, 1.3, water, 0.31, turbidity, dayofyear=75)[
        "poa_global"
    ]


def sunny_day(rng):
    sun = np.array([65.0, 35.0, 50.0]), np.array([110.0, 175.0, 235.0])
    return 28.0, 170.0, *sun, np.array([600.0, 850.0, 720.0]), np.array([80.0, 110.0, 95.0])


CASES = [
    Case(
        maximum_power, lambda rng: (0.35, 8.5, np.array([400.0, 900.0])), ("series_resistance", "light_current"), "any"
    ),
    Case(daily_yield, sunny_day, ("tilt", "azimuth"), "any"),
    Case(clear_sky_spectrum, lambda rng: (1.4, 0.15), ("water", "turbidity"), "any"),
]
