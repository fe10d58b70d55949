"""Trees, dilated potentials and equilibria in plain float64 NumPy, one decision point at a time."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import xlogy

import omdjax as omd
from tests.core import reference


class Tree(NamedTuple):
    infosets: np.ndarray
    parents: np.ndarray

    @classmethod
    def of(cls, domain):
        tree = domain.tree
        return cls(np.append([-1], tree.infosets[1:]), tree.parents[tree.firsts[:-1]])

    @property
    def domain(self):
        return omd.treeplex(*self)

    @property
    def size(self):
        return len(self.infosets)

    def decisions(self):
        """From the root down: each decision point, its parent, and its sequences."""
        found, reached = [], [0]
        for parent in reached:
            for j in np.flatnonzero(self.parents == parent):
                found.append((j, parent, np.flatnonzero(self.infosets == j)))
                reached.extend(found[-1][2])
        return found

    def equations(self):
        matrix = np.zeros((len(self.parents) + 1, self.size))
        matrix[0, 0] = 1
        for j, parent, own in self.decisions():
            matrix[j + 1, own], matrix[j + 1, parent] = 1, -1
        return matrix, np.eye(len(matrix))[0]

    def strategy(self, weights):
        x = np.ones(self.size)
        for _, parent, own in self.decisions():
            x[own] = x[parent] * weights[own] / weights[own].sum()
        return x

    def drawn(self, seed):
        return self.strategy(np.random.default_rng(seed).uniform(0.5, 1.5, self.size))

    def least(self, loss):
        matrix, target = self.equations()
        return scipy.optimize.linprog(np.asarray(loss, float), A_eq=matrix, b_eq=target).fun


def random_tree(seed, decisions, sizes=(1, 2, 3, 4)):
    """Its sequences and decision points come in no order."""
    rng, infosets, parents = np.random.default_rng(seed), [-1], []
    for j in range(decisions):
        parents.append(rng.integers(len(infosets)))
        infosets += [j] * sizes[j % len(sizes)]
    moved, renamed = (
        np.append(0, 1 + rng.permutation(len(infosets) - 1)),
        rng.permutation(decisions),
    )
    tree = Tree(np.full(len(infosets), -1), np.zeros(decisions, int))
    tree.infosets[moved[1:]], tree.parents[renamed] = renamed[infosets[1:]], moved[parents]
    return tree


class Local(NamedTuple):
    """A regularizer as a function of one hyperparameter, with its value and gradient by hand."""

    make: object
    value: object
    gradient: object
    h: float = 1.0

    @property
    def regularizer(self):
        return self.make(self.h)


def _entropy(b):
    return xlogy(b, b).sum()


def _log(b):
    return np.log(b) + 1


def _user(potential):

    return lambda h: omd.Regularizer(lambda x: potential(x, h))


LOCALS = {
    "entropy": Local(lambda h: h * omd.negative_entropy(), _entropy, _log),
    "euclidean": Local(lambda h: h * omd.euclidean(), lambda b: b @ b / 2, lambda b: b),
    "tsallis": Local(omd.tsallis, lambda b: 2 - 2 * np.sqrt(b).sum(), lambda b: -(b**-0.5), 0.5),
    "log_barrier": Local(
        lambda h: h * omd.log_barrier(), lambda b: -np.log(b).sum(), lambda b: -1 / b
    ),
    "fermi_dirac": Local(
        lambda h: h * omd.fermi_dirac(),
        lambda b: _entropy(b) + _entropy(1 - b),
        lambda b: np.log(b / (1 - b)),
    ),
    "own": Local(
        _user(lambda x, h: jnp.sum(x * jnp.log(x) + h * x**3) + jnp.log(1.0 * len(x)) - 3),
        lambda b: _entropy(b) + (b**3).sum() + np.log(len(b)) - 3,
        lambda b: _log(b) + 3 * b * b,
    ),
    "mean": Local(
        _user(lambda x, h: jnp.mean((x + h / len(x)) * jnp.log(x + h / len(x)))),
        lambda b: _entropy(b + 1 / len(b)) / len(b),
        lambda b: _log(b + 1 / len(b)) / len(b),
    ),
}


class Dilated(NamedTuple):
    tree: Tree
    local: Local
    weights: object = 1.0

    def _decisions(self):
        weights = np.broadcast_to(self.weights, len(self.tree.parents))
        return [(weights[j], parent, own) for j, parent, own in self.tree.decisions()]

    def value(self, x):
        return sum(w * x[p] * self.local.value(x[own] / x[p]) for w, p, own in self._decisions())

    def gradient(self, x):
        """A lone action has the probability 1, and so adds a constant."""
        gradient = np.zeros(len(x))
        for w, parent, own in self._decisions():
            b = x[own] / x[parent]
            slopes = self.local.gradient(b) if len(own) > 1 else np.zeros(1)
            gradient[own] += w * slopes
            gradient[parent] += w * (self.local.value(b) - slopes @ b)
        return gradient

    def inverse(self, theta):
        theta, behaviour = np.array(theta, float), np.ones(len(theta))
        for w, parent, own in reversed(self._decisions()):
            if len(own) > 1:
                scores = (theta[own] - theta[own].max()) / w
                behaviour[own] = reference.on_simplex(self.local.gradient, scores)
            theta[parent] += theta[own] @ behaviour[own] - w * self.local.value(behaviour[own])
        return self.tree.strategy(behaviour)


def gap(payoff, trees, row, column):
    row, column = np.asarray(row, float), np.asarray(column, float)
    return -trees[0].least(-(payoff @ column)) - trees[1].least(payoff.T @ row)


def game_value(payoff, trees):
    """Von Stengel's linear program."""
    (first, e), (second, f) = (tree.equations() for tree in trees)
    program = scipy.optimize.linprog(
        np.append(np.zeros(first.shape[1]), -f),
        A_ub=scipy.sparse.hstack([-scipy.sparse.csr_array(payoff).T, second.T]),
        b_ub=np.zeros(second.shape[1]),
        A_eq=np.hstack([first, np.zeros((len(e), len(f)))]),
        b_eq=e,
        bounds=[(0, None)] * first.shape[1] + [(None, None)] * len(f),
    )
    return -program.fun


def cfr(payoff, trees, rounds, next_behaviour, alternating=True, power=2):
    """The average strategies. `next_behaviour(memory, losses, behaviour)` is the local learner."""
    behaviours = [np.ones(tree.size) for tree in trees]
    memories = [{j: {} for j in range(len(tree.parents))} for tree in trees]
    sums = [0.0, 0.0]
    for t in range(1, rounds + 1):
        seen = [tree.strategy(b) for tree, b in zip(trees, behaviours, strict=True)]
        for player, (tree, b) in enumerate(zip(trees, behaviours, strict=True)):
            losses = payoff.T @ seen[0] if player else -(payoff @ seen[1])
            for j, parent, own in reversed(tree.decisions()):
                played = b[own] / b[own].sum()
                losses[parent] += played @ losses[own]
                b[own] = next_behaviour(memories[player][j], losses[own], played)
            if alternating and not player:
                seen[0] = tree.strategy(b)
        sums = [total + t**power * x for total, x in zip(sums, seen, strict=True)]
    return [total / total[0] for total in sums]


def matching(plus, trust):
    def next_behaviour(memory, losses, played):
        regrets = played @ losses - losses
        memory["sum"] = np.maximum(memory.get("sum", 0) + regrets, 0 if plus else -np.inf)
        weights = np.maximum(memory["sum"] + trust * regrets, 0)
        return weights / weights.sum() if weights.sum() > 1e-14 else played

    return next_behaviour
