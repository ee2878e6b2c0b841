"""Penalised likelihood of a hidden Markov model for step lengths and turning angles, on ragged tracks."""

from functools import cached_property

import numpy as np
from case import Case
from scipy.special import gammaln, i0, logsumexp


class MovementModel:
    def __init__(self, vector, states):
        self.states = states
        sizes = {"mean": states, "shape": states, "kappa": states, "logit": states * (states - 1)}
        start = 0
        for name, size in sizes.items():
            setattr(self, name, np.exp(vector[start : start + size]))
            start += size

    @cached_property
    def transition(self):
        gamma = np.eye(self.states)
        gamma[~np.eye(self.states, dtype=bool)] = self.logit
        gamma /= gamma.sum(axis=1, keepdims=True)
        return gamma

    @property
    def stationary(self):
        return np.linalg.solve((np.eye(self.states) - self.transition + 1).T, np.ones(self.states))

    def log_emission(self, track):
        steps = np.diff(track, axis=0)
        length = np.hypot(*steps.T)[1:, None]
        turn = np.diff(np.arctan2(steps[:, 1], steps[:, 0]))[:, None]
        rate = self.shape / self.mean
        seen = np.isfinite(length + turn).ravel()
        out = np.zeros((len(turn), self.states))
        out[seen] = self.shape * np.log(rate) + (self.shape - 1) * np.log(length[seen]) - rate * length[seen]
        out[seen] += self.kappa * np.cos(turn[seen]) - np.log(2 * np.pi * i0(self.kappa)) - gammaln(self.shape)
        return out

    def smooth(self, track):
        emission, log_gamma = self.log_emission(track), np.log(self.transition)
        alphas = [np.log(self.stationary) + emission[0]]
        for row in emission[1:]:
            alphas.append(logsumexp(alphas[-1][:, None] + log_gamma, axis=0) + row)
        betas = [np.zeros(self.states)]
        for row in reversed(emission[1:]):
            betas.insert(0, logsumexp(log_gamma + row + betas[0], axis=1))
        evidence = logsumexp(alphas[-1])
        return evidence, np.exp(np.vstack(alphas) + np.vstack(betas) - evidence)


def penalised_likelihood(vector, tracks, states=3):
    model = MovementModel(vector, states)
    evidences, posteriors = zip(*(model.smooth(track) for track in tracks if len(track) > 3))
    occupancy = np.concatenate(posteriors).mean(axis=0)
    return -sum(evidences) - 2 * np.log(occupancy).sum()


def elk(rng):
    tracks = [np.cumsum(rng.normal(size=(n, 2)), axis=0) for n in (14, 3, 9, 20)]
    tracks[0][6] = np.nan
    return np.r_[-1, 0, 1, 0.3 * rng.normal(size=6), rng.normal(-2, 0.3, 6)], tracks


CASES = [Case(penalised_likelihood, elk)]
