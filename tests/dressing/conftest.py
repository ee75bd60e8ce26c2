"""Les Houches files of invented numbers, with what a shower reads beside the momenta."""

import numpy as np
import pytest

BEAM_ENERGY = 6500.0


class LheFactory:
    """Writes the text itself, so that no test depends on the product's writer for its input."""

    def __init__(self, directory):
        self.directory, self.random = directory, np.random.default_rng(0)

    def write(self, events, header="", version="3.0", name="input.lhe"):
        init = f"<init>\n2212 2212 {BEAM_ENERGY} {BEAM_ENERGY} 0 0 247000 247000 -4 1\n100 1 100 1\n</init>\n"
        start = f'<LesHouchesEvents version="{version}">\n<header>\n{header}\n</header>\n'
        (self.directory / name).write_text(start + init + "".join(events) + "</LesHouchesEvents>\n")
        return self.directory / name

    def format_event(self, incoming, particles, scale, attributes="", trailer="", weight=100):
        """`incoming` has (id, colour, anticolour); `particles` add status, mother, momentum, lifetime and spin."""
        energy, _, _, pz = sum(particle["momentum"] for particle in particles if particle.get("status", 1) == 1)
        lines = [f"<event{attributes}>", f"{len(particles) + 2} 1 {weight} {scale:.7e} 0.0075 0.118"]
        for (pdg_id, color, anticolor), sign in zip(incoming, (1, -1), strict=True):
            parton = (energy + sign * pz) / 2
            lines.append(f"{pdg_id} -1 0 0 {color} {anticolor} 0 0 {sign * parton} {parton} 0 0 9")
        for particle in particles:
            mother, (energy, *momentum) = particle.get("mother"), particle["momentum"]
            numbers = [particle["id"], particle.get("status", 1), mother or 1, mother or 2]
            numbers += [*particle.get("colors", (0, 0)), *momentum, energy, particle.get("mass", 0)]
            lines.append(" ".join(map(str, [*numbers, particle.get("lifetime", 0), particle.get("spin", 9)])))
        return "\n".join([*lines, *filter(None, [trailer]), "</event>\n"])

    def draw_momentum(self, px, py, mass=0.0):
        transverse_mass, rapidity = np.sqrt(px**2 + py**2 + mass**2), self.random.uniform(-1.5, 1.5)
        return np.array([transverse_mass * np.cosh(rapidity), px, py, transverse_mass * np.sinh(rapidity)])

    def draw_z_and_jets(self, jet_count, min_pt=30):
        """u ū → Z and gluons: the incoming partons, the outgoing particles, and the gluons' pT."""
        pt, azimuth = min_pt + self.random.exponential(25, jet_count), self.random.uniform(0, 2 * np.pi, jet_count)
        px, py = pt * np.cos(azimuth), pt * np.sin(azimuth)
        particles = [{"id": 23, "mass": 91.188, "momentum": self.draw_momentum(-px.sum(), -py.sum(), 91.188)}]
        for index in range(jet_count):
            momentum = self.draw_momentum(px[index], py[index])
            particles.append({"id": 21, "colors": (501 + index, 502 + index), "momentum": momentum})
        return [(2, 501, 0), (-2, 0, 501 + jet_count)], particles, pt

    def format_decay(self, resonance, daughters, mass=60.0):
        """g g → a resonance → two massless particles."""
        direction = self.random.normal(size=3)
        px, py, pz = mass / 2 * direction / np.linalg.norm(direction)
        cosh, sinh = np.cosh(rapidity := self.random.normal()), np.sinh(rapidity)
        momenta = [
            np.array([cosh * mass / 2 + sinh * sign * pz, sign * px, sign * py, sinh * mass / 2 + cosh * sign * pz])
            for sign in (1, -1)
        ]
        particles = [resonance | {"status": 2, "mass": mass, "momentum": sum(momenta)}]
        particles += [item | {"mother": 3, "momentum": p} for item, p in zip(daughters, momenta, strict=True)]
        return self.format_event([(21, 501, 502), (21, 502, 501)], particles, mass)

    def write_fxfx(self, count, unmatched_fraction=0.0):
        """A parton that is not matched has a clustering scale of 1 MeV below the event's scale."""
        events = []
        for _ in range(count):
            incoming, particles, pt = self.draw_z_and_jets(1)
            scale = round(pt[0] * self.random.uniform(0.6, 1), 5) + 2e-5
            jet_scale = scale - 0.001 * (self.random.random() < unmatched_fraction)
            trailer = f'<scales pt_clust_3="{scale:.5f}" pt_clust_4="{jet_scale:.5f}"></scales>'
            events.append(self.format_event(incoming, particles, scale, ' npLO=" -1 " npNLO=" 1 "', trailer))
        return self.write(events, "<MGRunCard>\n 3 = ickkw\n 30 = ptj\n</MGRunCard>")

    def write_mlm(self, jet_counts, version):
        """The softest jet is clustered at its pT. A harder one is near its pT, or not matched if above 80 GeV."""
        events = []
        for jet_count in jet_counts:
            incoming, particles, pt = self.draw_z_and_jets(jet_count)
            harder = np.where(pt > 80, 2 * BEAM_ENERGY, pt * self.random.uniform(1.05, 1.25, jet_count))
            scales = [2 * BEAM_ENERGY, *np.where(pt == pt.min(initial=np.inf), pt, harder)]
            trailer = "# " + " ".join(f"{scale:.7E}" for scale in scales)
            if version != "1.0":
                trailer = " ".join(["<scales", *(f'pt_clust_{i + 3}="{x:.5f}"' for i, x in enumerate(scales)), "/>"])
            events.append(self.format_event(incoming, particles, 91.188, trailer=trailer))
        return self.write(events, "<MGRunCard>\n 1 = ickkw\n 30 = xqcut\n</MGRunCard>", version)


@pytest.fixture
def lhe_factory(tmp_path):
    return LheFactory(tmp_path)
