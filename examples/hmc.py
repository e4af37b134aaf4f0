"""Sample the eight schools model by Hamiltonian Monte Carlo, and check it against the exact posterior.

Eight schools each measured the effect of coaching on test scores (Rubin, 1981). Their true effects come from one normal
distribution, whose mean and spread are unknown. --quick draws fewer samples.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import tinygrad_nn as tn
import tinygrad_nn.numpy as np
from tinygrad_nn.scipy import stats

measured = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
error = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
random, count = np.random.default_rng(0), 600 if "--quick" in sys.argv else 10_000


def unpack(q):
    """The mean, the spread and the effects. In terms of `q`, the posterior has no bounds and no narrow funnel."""
    mean, spread = 5 * q[0], np.exp(q[1])
    return mean, spread, mean + spread * q[2:]


def log_posterior(q):
    mean, spread, effects = unpack(q)
    prior = stats.norm.logpdf(mean, 0, 5) + stats.cauchy.logpdf(spread, 0, 5) + stats.norm.logpdf(q[2:]).sum()
    return prior + q[1] + stats.norm.logpdf(measured, effects, error).sum()  # q[1] is the log of d(spread)/dq


height_and_slope = tn.jit(tn.value_and_grad(log_posterior), trace_once=True)


def transition(q, step, steps=10):
    """Roll a ball from `q` by leapfrog steps, and accept where it ends if it has kept its energy well enough."""
    momentum, (height, slope) = random.normal(size=q.shape), height_and_slope(q)
    energy, end = momentum @ momentum / 2 - height, q
    for _ in range(steps):
        momentum = momentum + step / 2 * slope
        end = end + step * momentum
        height, slope = height_and_slope(end)
        momentum = momentum + step / 2 * slope
    return end if np.log(random.uniform()) < energy - (momentum @ momentum / 2 - height) else q


chain = [np.zeros(10)]
for _ in range(200 + count):
    chain.append(transition(chain[-1], step=random.uniform(0.1, 0.3)))
chain = np.array(chain[-count:])
means, spreads, effects = tn.vmap(unpack)(chain)
accepted = np.diff(chain[:, 0]).astype(bool).mean()

# With the mean and the effects integrated out, the measurements are jointly normal for each spread.
grid = np.linspace(0, 60, 601)
exact = np.array([stats.multivariate_normal.pdf(measured, cov=25 + np.diag(error**2 + s**2)) for s in grid])
exact *= stats.cauchy.pdf(grid, 0, 5)
exact /= np.trapezoid(exact, grid)
exact_spread = np.trapezoid(grid * exact, grid)
print(
    f"accepted {accepted:.0%}; mean effect {means.mean():.1f}; spread {spreads.mean():.2f}, exactly {exact_spread:.2f}"
)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.hist(spreads, np.linspace(0, 20, 41), density=True, alpha=0.6, label=f"{count:,} samples")
left.plot(grid, exact, color="black", label="exact")
left.set(title="How much do the schools differ?", xlabel="spread of the effects", ylabel="density", xlim=(0, 20))
low, middle, high = np.percentile(effects, [16, 50, 84], axis=0)
schools = np.arange(8)
right.errorbar(schools - 0.12, measured, error, fmt="o", color="gray", label="measured")
right.errorbar(schools + 0.12, middle, [middle - low, high - middle], fmt="o", label="posterior")
right.set(title="Effects, with 68% intervals", xlabel="school", ylabel="points", xticks=schools, xticklabels="ABCDEFGH")
left.legend()
right.legend(loc="upper center")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/hmc.png")
