"""`scipy.stats`. Each distribution here is SciPy's, whose densities and distribution functions also take Values.

>>> tn.grad(lambda mean: norm(mean, 2.0).logpdf([1.0, 3.0]).sum())(0.0)
1.0
"""
# ruff: noqa: F401

from tinygrad_nn.numpy._forwarding import forward as _forward
from tinygrad_nn.scipy.stats._continuous import beta, cauchy, chi2, expon, gamma, laplace, lognorm, norm, t, uniform
from tinygrad_nn.scipy.stats._discrete import bernoulli, binom, poisson
from tinygrad_nn.scipy.stats._multivariate import dirichlet, multivariate_normal

__getattr__, __dir__ = _forward(__name__)
