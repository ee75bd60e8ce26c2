"""Everything before the first event. Headers are often not valid XML, so their parts are found by their tags."""

import html
import re
from dataclasses import replace

from surrogate_core.errors import SurrogateError
from surrogate_core.events.metadata import Metadata, compute_collision_energy, sum_process_lines
from surrogate_core.events.spelling import WEIGHT_PREFIX

_OWN_TAG = "SurrogateLab"
_OWN_KEYS = ("generator", "process", "provenance", "weight_unit", "cross_section_table")
_CARD_TAGS = {"process_card": "MG5ProcCard", "run_card": "MGRunCard", "param_card": "slha", "madspin_card": "madspin"}
_COMMAND_CARDS = ("process_card", "madspin_card")
_SIGNATURES = {
    r"<MGVersion>[\s#]*(\d[^\s<]*)": "MadGraph5_aMC@NLO {}",
    r"#\*\s+VERSION (\d\S+)": "MadGraph5_aMC@NLO {}",
    r"generated with (POWHEG\S*)": "{}",
    r"created by (SHERPA \S+)": "{}",
    r"written by (Pythia8)": "{}",
    r"<generator_name>\s*([^<]+?)\s*<": "{}",
}


def parse_attributes(tag: str) -> dict[str, str]:
    pairs = re.findall(r"""([\w:.-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", tag)
    return {name: html.unescape("".join(values)).strip() for name, *values in pairs}


def read_header(text: str) -> Metadata:
    """`text` ends with </init>."""
    text = "\n".join(text.splitlines())
    ids, energies, pdfs, weighting, processes = _read_init(text)
    size = sum_process_lines(processes)
    error = sum(process[1] ** 2 for process in processes) ** 0.5
    cards = {field: _find_section(text, tag) for field, tag in _CARD_TAGS.items()}
    commands = re.findall(r"(?m)^\s*(?:generate|add process)\s+([^#\n]*)", cards["process_card"] or "")
    declared = re.findall(r"<weight(?:info)?(\s[^>]*?)(?:/>|>([^<]*))", text)
    names = [parse_attributes(tag).get("id") or parse_attributes(tag).get("name") for tag, _ in declared]
    labels = {
        WEIGHT_PREFIX + n: html.unescape(label.strip()) for n, (_, label) in zip(names, declared, strict=True) if n
    }
    metadata = Metadata(
        generator=_find_generator(text),
        process="; ".join(" ".join(command.split()) for command in commands) or None,
        sqrt_s_gev=compute_collision_energy(ids, energies) if min(energies) > 0 else None,
        cross_section_pb=size if size > 0 else None,
        beam_ids=ids if all(ids) else None,
        beam_energies_gev=energies if max(energies) > 0 else None,
        pdf_ids=pdfs if max(pdfs) > 0 else None,
        cross_section_error_pb=error if size > 0 and error > 0 else None,
        weighting=weighting,
        subprocesses=processes,
        weight_labels=labels or None,
        lhe_version=1 if re.search(r"""<LesHouchesEvents\s+version\s*=\s*["']1""", text) else None,
    )
    own = re.search(rf"<{_OWN_TAG}\s[^>]*>", text)
    stated = parse_attributes(own[0]) if own else {}
    return replace(metadata, **cards, **{key: stated[key] for key in _OWN_KEYS if key in stated})  # type: ignore[arg-type]


def write_header(metadata: Metadata) -> str:
    """`metadata` must have its weighting and subprocesses."""
    stated = "".join(f" {key}={quote_attribute(getattr(metadata, key))}" for key in _OWN_KEYS if getattr(metadata, key))
    lines = [f'<LesHouchesEvents version="{metadata.lhe_version or 3}.0">', "<header>", f"<{_OWN_TAG}{stated} />"]
    for field, tag in _CARD_TAGS.items():
        if card := getattr(metadata, field):
            lines += [f"<{tag}>", _escape_card(card, has_commands=field in _COMMAND_CARDS), f"</{tag}>"]
    if metadata.weight_labels:
        lines += ["<initrwgt>", '<weightgroup name="weights">']
        for name, label in metadata.weight_labels.items():
            lines.append(
                f"<weight id={quote_attribute(name.removeprefix(WEIGHT_PREFIX))}>{html.escape(label)}</weight>"
            )
        lines += ["</weightgroup>", "</initrwgt>"]
    ids, energies = metadata.beams()
    processes = metadata.subprocesses or ()
    pdfs = (0, 0, *metadata.pdf_ids) if metadata.pdf_ids else (-1, -1, -1, -1)
    beams = (*(ids or (0, 0)), *(energies or (0, 0)), *pdfs, metadata.weighting, len(processes))
    init = [" ".join(map(str, numbers)) for numbers in (beams, *processes)]
    return "\n".join([*lines, "</header>", "<init>", *init, "</init>", ""])


def quote_attribute(text: str) -> str:
    return '"' + html.escape(text).replace("\n", "&#10;") + '"'


def _escape_card(card: str, has_commands: bool) -> str:
    """MadSpin decodes no entities in `p p > z QED<=2`. Pythia skips CDATA, but reads no commands."""
    if has_commands and not re.search(r"<[^=]|\]\]>", card):
        return f"<![CDATA[\n{card}\n]]>"
    return html.escape(card, quote=False)


def _read_init(text: str) -> tuple[tuple[int, int], tuple[float, float], tuple[int, int], int, tuple]:
    block = text[max(text.rfind("<init>"), text.rfind("<init ")) :].partition(">")[2].partition("<")[0]
    lines = [line.lower().replace("d", "e").split() for line in block.splitlines() if line.strip()[:1] not in ("", "#")]
    try:
        id1, id2, energy1, energy2, _, _, pdf1, pdf2, weighting, count = map(float, lines[0][:10])
        numbers = [map(float, line[:4]) for line in lines[1:][: int(count) if count > 0 else None]]
        processes = tuple((size, error, max_weight, int(name)) for size, error, max_weight, name in numbers)
        return (int(id1), int(id2)), (energy1, energy2), (int(pdf1), int(pdf2)), int(weighting), processes
    except (IndexError, ValueError):
        raise SurrogateError("its <init> block is malformed. It needs 10 numbers, then 4 for each process.") from None


def _find_section(text: str, tag: str) -> str | None:
    match = re.search(rf"(?is)<{tag}>(.*?)</{tag}>", text)
    if not match:
        return None
    body = match[1]
    body = re.sub(r"<!\[CDATA\[|\]\]>", "", body) if "<![CDATA[" in body else html.unescape(body)
    return body.strip() or None


def _find_generator(text: str) -> str | None:
    for pattern, name in _SIGNATURES.items():
        if match := re.search(pattern, text):
            return name.format(match[1])
    tag = re.search(r"<generator(\s[^>]*)?>([^<]*)", text)
    if not tag:
        return None
    stated = parse_attributes(tag[1] or "")
    name = stated.get("name") or html.unescape(tag[2]).strip().partition("\n")[0][:80]
    return f"{name} {stated.get('version', '')}".strip() or None
