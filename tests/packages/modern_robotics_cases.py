"""Kinematics and dynamics of a two-link arm, against its joint angles, masses and torques."""

import modern_robotics as mr
import numpy as np
from case import Case

LINK = np.array([[1.0, 0.0, 0.0, 0.5], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.1], [0.0, 0.0, 0.0, 1.0]])
FRAMES = np.array([LINK, LINK, LINK])
SCREWS = np.array([[0.0, 0.0, 1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, -0.15, 0.0, 0.75]]).T
GRAVITY = np.array([0.0, 0.0, -9.81])


def inertias(masses):
    return np.array([m * np.diag([0.02, 0.05, 0.05, 1.0, 1.0, 1.0]) for m in masses])


def hand_position(angles):
    return mr.FKinSpace(LINK @ LINK @ LINK, SCREWS, angles)[:3, 3]


def joint_torques(masses, angles):
    rates, accelerations = np.array([0.3, -0.5]), np.array([1.0, 0.4])
    return mr.InverseDynamics(angles, rates, accelerations, GRAVITY, np.zeros(6), FRAMES, inertias(masses), SCREWS)


def final_angles(torques, masses):
    path, _ = mr.ForwardDynamicsTrajectory(
        np.array([0.2, 0.6]),
        np.array([0.3, -0.5]),
        torques,
        GRAVITY,
        np.zeros((4, 6)),
        FRAMES,
        inertias(masses),
        SCREWS,
        0.05,
        2,
    )
    return path[-1]


CASES = [
    Case(hand_position, lambda rng: (np.array([0.2, 0.6]),), needs="any"),
    Case(joint_torques, lambda rng: (np.array([3.0, 2.0]), np.array([0.2, 0.6])), ("masses", "angles"), "any"),
    Case(final_angles, lambda rng: (rng.normal(size=(4, 2)), np.array([3.0, 2.0])), ("torques", "masses"), "any"),
]
