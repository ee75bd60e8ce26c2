"""Run by MadGraph's own Python: writes a process's standalone Fortran, and `subprocesses.json`, which describes it.

The argument is MadGraph's directory. `process.json` in the working directory holds a `ProcessDefinition`.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any


def describe_flows(element: Any, model: Any) -> tuple[list, dict[int, set[int]]]:
    """Each flow's tags, and for each diagram the flows to which it contributes at leading colour."""
    legs, basis = element["processes"][0].get_legs_with_decays(), element.get("color_basis")
    if not basis:
        return [[[0, 0]] * len(legs)], {index: {0} for index in range(len(element["diagrams"]))}
    colors = {leg["number"]: model.get_particle(leg["id"]).get_color() * (1 if leg["state"] else -1) for leg in legs}
    flows = [[flow[leg["number"]] for leg in legs] for flow in basis.color_flow_decomposition(colors, 2)]
    leading_power = max(entry[4] - entry[5] for entries in basis.values() for entry in entries)
    by_diagram: dict[int, set[int]] = {}
    for index, key in enumerate(sorted(basis)):
        for entry in basis[key]:
            if entry[4] - entry[5] == leading_power:
                by_diagram.setdefault(entry[0], set()).add(index)
    return flows, by_diagram


def describe_propagators(diagram: Any, model: Any) -> list[dict]:
    vertices, _ = diagram["amplitudes"][0].get_s_and_t_channels(2, model, model.get_first_non_pdg())
    descendants: dict[int, list[int]] = {}
    propagators = []
    for vertex in vertices:
        *daughters, mother = vertex["legs"]
        legs = sorted(index for leg in daughters for index in descendants.get(leg["number"], [leg["number"] - 1]))
        descendants[mother["number"]] = legs
        if model.get_particle(mother["id"]) and legs[0] >= 2:
            propagators.append({"legs": legs, "pdg_id": mother["id"], "is_forced": mother["onshell"] is True})
    return propagators


def describe_subprocess(element: Any, model: Any) -> dict:
    processes, (flows, flows_by_diagram) = element["processes"], describe_flows(element, model)
    vertex_sizes = [max(diagram.get_vertex_leg_numbers(), default=3) for diagram in element["diagrams"]]
    diagrams = [
        {
            "propagators": describe_propagators(diagram, model),
            "amplitudes": [amplitude["number"] - 1 for amplitude in diagram["amplitudes"]],
            "flows": sorted(flows_by_diagram.get(index, range(len(flows)))),
        }
        for index, diagram in enumerate(element["diagrams"])
        if vertex_sizes[index] == min(vertex_sizes)
    ]
    return {
        "directory": f"P{processes[0].shell_string()}",
        "denominator": element.get_denominator_factor(),
        "flavors": [[leg["id"] for leg in process.get_legs_with_decays()] for process in processes],
        "process_ids": [process["id"] for process in processes],
        "has_mirror": bool(element["has_mirror_process"]),
        "helicities": [list(row) for row in element.get_helicity_matrix()],
        "flows": flows,
        "diagrams": diagrams,
        "amplitude_count": element.get_number_of_amplitudes(),
        "cost": element.get_number_of_amplitudes() + len(element.get_all_wavefunctions()),
    }


def remove_t_channel_widths() -> None:
    """MadEvent's default, which MadGraph does not apply to standalone code. Such widths break gauge cancellations."""
    from madgraph.iolibs.helas_call_writers import HelasCallWriter

    get_call = HelasCallWriter.get_wavefunction_call

    def get_call_without_width(writer: Any, wavefunction: Any) -> str:
        call = str(get_call(writer, wavefunction))
        if not wavefunction.is_t_channel():
            return call
        return re.sub(rf"(?i),\s*{re.escape(wavefunction.get('width'))}\s*,", ", ZERO,", call)

    HelasCallWriter.get_wavefunction_call = get_call_without_width


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    from madgraph.interface.master_interface import MasterCmd

    process, session = json.loads(Path("process.json").read_text()), MasterCmd()
    session.no_notification()
    for line in [f"import model {process['model']}", *process["commands"]]:
        session.exec_cmd(line)
    if session._curr_amps[0].get_ninitial() != 2:
        sys.exit("InvalidProcess: exact events need two incoming particles")
    if not process["has_t_channel_widths"]:
        remove_t_channel_widths()
    session.exec_cmd("output standalone code --prefix=int --noeps=True -f")
    model = session._curr_model
    species = {
        pdg_id: {"mass": item["mass"], "width": item["width"], "charge": item.get_charge(), "color": item.get_color()}
        for pdg_id, item in model.get("particle_dict").items()
    }
    subprocesses = [describe_subprocess(item, model) for item in session._curr_matrix_elements.get_matrix_elements()]
    Path("subprocesses.json").write_text(json.dumps({"species": species, "subprocesses": subprocesses}))


if __name__ == "__main__":
    main()
