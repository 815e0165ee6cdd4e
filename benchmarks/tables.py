"""Results as Markdown, with the verdict on each target."""

import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

R_PACKAGES = ("rstanarm", "lme4", "glmmTMB", "ordinal", "BMS")
LEGEND = """\
Figures are seconds per 1,000 effective draws of the worst parameter, or plain seconds on rows
marked (s). Peak memory is the main process's, in MB. ">" marks a peer that was stopped: its figure
supposes that it would have finished at that moment with all 4,000 draws effective. The ratio is to
the fastest peer that finished; if none did, it is a bound against the one that ran longest. "yes*"
means that the target is met on that ratio, but another peer was stopped too early to be ruled out.
"open" means that no peer finished and the bounds do not settle the target."""


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cell(result):
    if "score" not in result:
        return "failed" if result else ""
    return f"{'>' * result['bound']}{figure(result['score'])} ({result['peak_mb']:,.0f} MB)"


def judge(own, peers, target):
    """The ratio to the fastest of `peers`, as text, and whether it meets `target`."""
    ratios = [peer["score"] / own for peer in peers]
    finished = [peer["score"] / own for peer in peers if not peer["bound"]]
    ratio = min(finished, default=max(ratios))
    missed = "no" if finished else "open"
    met = "yes" if min(ratios) >= target else "yes*" if ratio >= target else missed
    return f"{'' if finished else '>'}{figure(ratio)}×", met


def verdict(row, results):
    """The ratio, the target, whether it is met, and notes."""
    own, target = results[row.name].get("credibly", {}), f"{row.target}×" if row.target else ""
    peers = {n: r for n, r in results[row.name].items() if n != "credibly" and "score" in r}
    if row.scaled_from and "score" in (
        base := results.get(row.scaled_from[0], {}).get("credibly", {})
    ):
        peers = {"itself": base | {"score": base["score"] * row.scaled_from[1]}}
    if "score" not in own or own["bound"]:
        return "", target, "no" if own else "", ""
    ratio, met = "", "" if row.target else "yes"
    if peers:
        ratio, met = judge(own["score"], peers.values(), row.target)
    notes, faults = [own.get("note", "")], []
    if row.bambi_target and (bambi := [r for n, r in peers.items() if n.startswith("bambi")]):
        against, enough = judge(own["score"], bambi, row.bambi_target)
        (faults if enough == "no" else notes).append(f"{against} Bambi, target {row.bambi_target}×")
    if own["peak_mb"] > row.peak_mb or own["growth_mb"] > row.growth_mb:
        faults.append("over its memory limit")
    if row.task == "workflow":
        theirs = [step for peer in peers.values() for step in peer["steps"].items()]
        faults += [f"slower at {name}" for name, seconds in theirs if own["steps"][name] > seconds]
    met = "no" if faults or not own.get("right", True) else met
    return ratio, target, met, "; ".join(filter(None, notes + faults))


def markdown(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def suite_table(rows, results):
    names = list(dict.fromkeys(["credibly", *(peer for row in rows for peer in row.peers)]))
    lines = [
        [
            row.name + ("" if row.task == "fit" else " (s)"),
            *(cell(results[row.name].get(name, {})) for name in names),
            *verdict(row, results),
        ]
        for row in rows
    ]
    return markdown(["Row", *names, "Ratio", "Target", "Met?", "Notes"], lines)


def steps_table(rows, results):
    columns = {
        f"{row.name.removeprefix('workflow-')}, {name}": result["steps"]
        for row in rows
        for name, result in results[row.name].items()
        if "steps" in result
    }
    steps = dict.fromkeys(step for column in columns.values() for step in column)
    lines = [
        [step, *(figure(c[step]) if step in c else "stopped" for c in columns.values())]
        for step in steps
    ]
    return markdown(["Step (s)", *columns], lines)


def machine():
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    packages = ["credibly", "bambi", "pymc", "nutpie", "arviz", "numpy", "numba"]
    versions = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages)]
    if shutil.which("Rscript"):
        script = f'for (p in c{R_PACKAGES}) cat(p, format(packageVersion(p)), "\\n")'
        found = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True)
        versions += [line.strip() for line in found.stdout.splitlines()]
    processor = models[0] if models else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {memory:.0f} GB. {', '.join(versions)}."


def report(suites, results):
    parts = [machine(), LEGEND]
    for name, rows in suites.items():
        if rows := [row for row in rows if row.name in results]:
            parts += [f"### {name}", suite_table(rows, results)]
        if stepwise := [row for row in rows if row.task == "workflow"]:
            parts.append(steps_table(stepwise, results))
    return "\n\n".join(parts) + "\n"
