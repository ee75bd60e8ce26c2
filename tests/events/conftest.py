import re
from pathlib import Path

import numpy as np
import pytest

from surrogate_core.events import bundled_sample, iter_events, read_events


@pytest.fixture
def quirks_file():
    return Path(__file__).with_name("data") / "quirks.lhe"


@pytest.fixture
def quirks(quirks_file):
    return read_events(quirks_file)


@pytest.fixture(scope="session")
def jets():
    return next(iter_events(bundled_sample("w2j"), size=300))


@pytest.fixture
def assert_same():
    """The second table has all that the first has, to the precision of float32 written as text."""

    def check(expected, actual):
        np.testing.assert_array_equal(actual.offsets, expected.offsets)
        for expected_columns, actual_columns in (
            (expected.particles, actual.particles),
            (expected.columns, actual.columns),
        ):
            for name, values in expected_columns.items():
                np.testing.assert_allclose(actual_columns[name], values, rtol=1e-7, atol=1e-30, err_msg=name)

    return check


@pytest.fixture(scope="session")
def write_lhe():
    """Writes made-up u ū → Z g events as Les Houches text, without the product's writer.

    `processes` are (XSECUP, XERRUP) by process id from 1. `group_size` events share an <eventgroup>.
    """

    def write(path, weights, idwtup, processes, *, seed=0, header="", trials=None, process_ids=None, group_size=0):
        random, count = np.random.default_rng(seed), len(weights)
        pt, phi = 20 + random.exponential(30, count), random.uniform(0, 2 * np.pi, count)
        lines = ['<LesHouchesEvents version="3.0">', f"<header>\n{header}\n</header>", "<init>"]
        lines.append(f"2212 2212 6500 6500 0 0 247000 247000 {idwtup} {len(processes)}")
        lines += [f"{value} {error} 1 {index}" for index, (value, error) in enumerate(processes, 1)]
        lines.append("</init>")
        for index, weight in enumerate(weights):
            px, py, (z_pz, g_pz) = (
                pt[index] * np.cos(phi[index]),
                pt[index] * np.sin(phi[index]),
                random.normal(0, 60, 2),
            )
            z_energy, g_energy = np.sqrt(91.188**2 + pt[index] ** 2 + z_pz**2), np.hypot(pt[index], g_pz)
            forward, backward = (z_energy + g_energy + np.array([1, -1]) * (z_pz + g_pz)) / 2
            if group_size and index % group_size == 0:
                lines.append("<eventgroup>")
            lines += [
                "<event>" if trials is None else f"<event trials='{trials[index]}'>",
                f"4 {1 if process_ids is None else process_ids[index]} {weight} {pt[index]} 0.0075 0.118",
                f"2 -1 0 0 501 0 0 0 {forward} {forward} 0 0 9",
                f"-2 -1 0 0 0 502 0 0 {-backward} {backward} 0 0 9",
                f"23 1 1 2 0 0 {-px} {-py} {z_pz} {z_energy} 91.188 0 9",
                f"21 1 1 2 501 502 {px} {py} {g_pz} {g_energy} 0 0 9",
                f"<rwgt><wgt id='up'>{2 * weight}</wgt></rwgt>",
                "</event>",
            ]
            if group_size and index % group_size == group_size - 1:
                lines.append("</eventgroup>")
        path.write_text("\n".join([*lines, "</LesHouchesEvents>\n"]))
        return path

    return write


@pytest.fixture(scope="session")
def parse_lhe():
    """(IDWTUP, sum of XSECUP, weights) of a Les Houches file, without the product's reader."""

    def parse(path):
        text = path.read_text()
        beams, *processes = (line.split() for line in text.split("<init>")[1].split("<")[0].strip().splitlines())
        weights = np.array(re.findall(r"<event(?: [^>]*)?>\s+\S+ \S+ (\S+)", text), float)
        return int(beams[8]), sum(float(line[0]) for line in processes), weights

    return parse
