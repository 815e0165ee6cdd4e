"""Whether the draws can be trusted to be the posterior's."""

from credibly.diagnosis.trust import LEAST_ESS
from credibly.engines.diagnosis import WORST_R_HAT
from credibly.reporting.parts import Section, fixed
from credibly.reporting.subject import Subject

_METHODS = {
    "collapsed": "The coefficients were integrated out exactly, and the scales were sampled.",
    "importance": "The draws come from importance sampling, which checks its own weights.",
    "nuts": "The draws come from Markov chains, by the No-U-Turn sampler.",
    "hmc": "The draws come from Markov chains, by Hamiltonian Monte Carlo.",
    "quadrature": "The group effects were integrated out by quadrature, and then drawn.",
    "gibbs": "The coefficients were integrated out, and their prior scales drawn by Markov chains.",
    "pooled": "The draws come in equal shares from the fits to each imputed table.",
    "pymc": "The draws come from Markov chains, by the No-U-Turn sampler on the PyMC model.",
    "average": "Each draw comes from one of the models, chosen by its weight.",
    "prior": "With no rows, the draws come from the priors.",
}


def computation(section: Section, subject: Subject) -> None:
    attrs, table = subject.idata.attrs, subject.summary
    section.say(
        f"The results rest on {subject.draws:,} random draws. "
        f"{_METHODS.get(str(attrs.get('method')), '')} The effective draws say how many "
        f"independent ones they are worth, and should reach {LEAST_ESS}. R-hat compares separate "
        f"runs of draws, and should not pass {WORST_R_HAT}."
    )
    section.tabulate(
        "Diagnostics",
        table,
        {
            "name": ("Parameter", str),
            "ess_bulk": ("Effective draws", fixed(0)),
            "ess_tail": ("In the tails", fixed(0)),
            "r_hat": ("R-hat", fixed(3)),
        },
    )
