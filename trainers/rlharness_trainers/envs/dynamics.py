"""The physics of Gymnasium's classic-control tasks, for many environments at once.

A state has one row for each variable and one column for each environment. Tests hold each task to
Gymnasium's, step for step.
"""

from typing import Protocol

import numpy as np

from rlharness_trainers.arrays import Array, Flags


class Dynamics(Protocol):
    def start(self, stream: np.random.Generator) -> Array:
        """One environment's first state, drawn as Gymnasium draws it."""

    def advance(self, state: Array, actions: Array) -> tuple[Array, Array, Flags]:
        """The next state, the rewards, and where the episode terminated."""

    def observe(self, state: Array) -> Array:
        """One row of float32 for each environment."""


def _rows(variables: Array | list[Array]) -> Array:
    return np.asarray(variables).T.astype(np.float32, order="C")


def _wrap_angle(angle: Array) -> Array:
    return (angle + np.pi) % (2 * np.pi) - np.pi


class CartPole:
    """State: cart position, pole angle and the velocity of each, in the order x, ẋ, θ, θ̇."""

    _FORCES = np.array([-10.0, 10.0])
    _LIMITS = np.array([[2.4], [12 * 2 * np.pi / 360]])

    def start(self, stream: np.random.Generator) -> Array:
        return stream.uniform(-0.05, 0.05, 4)

    def advance(self, state: Array, actions: Array) -> tuple[Array, Array, Flags]:
        pole_mass, mass, half_length, gravity, seconds = 0.1, 1.1, 0.5, 9.8, 0.02
        moment = pole_mass * half_length
        angle, spin = state[2], state[3]
        cos, sin = np.cos(angle), np.sin(angle)
        push = (self._FORCES[actions] + moment * (spin * spin) * sin) / mass
        inertia = half_length * (4 / 3 - pole_mass * (cos * cos) / mass)
        angular = (gravity * sin - cos * push) / inertia
        linear = push - moment * angular * cos / mass
        state = state + seconds * np.array((state[1], linear, spin, angular))
        outside = np.abs(state[::2]) > self._LIMITS
        return state, np.ones(len(actions)), outside[0] | outside[1]

    def observe(self, state: Array) -> Array:
        return _rows(state)


class Pendulum:
    """State: θ from upright, θ̇."""

    def start(self, stream: np.random.Generator) -> Array:
        return stream.uniform([-np.pi, -1.0], [np.pi, 1.0])

    def advance(self, state: Array, actions: Array) -> tuple[Array, Array, Flags]:
        seconds = 0.05
        angle, spin = state
        torque = actions[:, 0].clip(-2.0, 2.0)
        cost = _wrap_angle(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + (15.0 * np.sin(angle) + 3.0 * torque) * seconds).clip(-8.0, 8.0)
        return np.array((angle + spin * seconds, spin)), -cost, np.zeros(len(cost), dtype=bool)

    def observe(self, state: Array) -> Array:
        return _rows([np.cos(state[0]), np.sin(state[0]), state[1]])


class Acrobot:
    """State: θ₁, θ₂, θ̇₁, θ̇₂ of two links of unit mass, length and inertia."""

    _SPIN_LIMITS = np.array([[4 * np.pi], [9 * np.pi]])

    def start(self, stream: np.random.Generator) -> Array:
        return stream.uniform(-0.1, 0.1, 4).astype(np.float32)

    def advance(self, state: Array, actions: Array) -> tuple[Array, Array, Flags]:
        seconds = 0.2
        torque = actions - 1.0
        first = self._rates(state, torque)
        second = self._rates(state + seconds / 2 * first, torque)
        third = self._rates(state + seconds / 2 * second, torque)
        fourth = self._rates(state + seconds * third, torque)
        state = state + seconds / 6 * (first + 2 * (second + third) + fourth)
        state[:2] = _wrap_angle(state[:2])
        state[2:] = state[2:].clip(-self._SPIN_LIMITS, self._SPIN_LIMITS)
        raised = np.cos(state[0]) + np.cos(state[0] + state[1]) < -1.0
        return state, raised - 1.0, raised

    def observe(self, state: Array) -> Array:
        cos, sin = np.cos(state[:2]), np.sin(state[:2])
        return _rows([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])

    @staticmethod
    def _rates(state: Array, torque: Array) -> Array:
        """Solve M θ̈ = f, with M = [[3.5 + cos θ₂, m], [m, 1.25]] and m = 1.25 + cos θ₂ / 2."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        cos, half_sin = np.cos(elbow), 0.5 * np.sin(elbow)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        forearm_weight = 4.9 * np.sin(shoulder + elbow)
        coriolis = half_sin * elbow_spin * (elbow_spin + 2 * shoulder_spin)
        shoulder_force = coriolis - 14.7 * np.sin(shoulder) - forearm_weight
        elbow_force = torque - half_sin * shoulder_spin**2 - forearm_weight
        determinant = 1.25 * inertia - coupling**2
        shoulder_rate = (1.25 * shoulder_force - coupling * elbow_force) / determinant
        elbow_rate = (inertia * elbow_force - coupling * shoulder_force) / determinant
        return np.array((shoulder_spin, elbow_spin, shoulder_rate, elbow_rate))


class MountainCar:
    """State: position, velocity."""

    def start(self, stream: np.random.Generator) -> Array:
        return np.array([stream.uniform(-0.6, -0.4), 0.0])

    def advance(self, state: Array, actions: Array) -> tuple[Array, Array, Flags]:
        state = self._drive(state, 0.001 * (actions - 1))
        return state, np.full(len(actions), -1.0), (state[0] >= 0.5) & (state[1] >= 0)

    def observe(self, state: Array) -> Array:
        return _rows(state)

    @staticmethod
    def _drive(state: Array, thrust: Array) -> Array:
        velocity = (state[1] + (thrust - 0.0025 * np.cos(3 * state[0]))).clip(-0.07, 0.07)
        position = (state[0] + velocity).clip(-1.2, 0.6)
        hit_the_wall = (position == -1.2) & (velocity < 0)
        return np.array((position, np.where(hit_the_wall, 0.0, velocity)))


class ContinuousMountainCar(MountainCar):
    def advance(self, state: Array, actions: Array) -> tuple[Array, Array, Flags]:
        force = actions[:, 0].astype(np.float64)
        state = self._drive(state, 0.0015 * force.clip(-1.0, 1.0))
        arrived = (state[0] >= 0.45) & (state[1] >= 0)
        return state, 100.0 * arrived - 0.1 * force**2, arrived


BY_ENTRY_POINT: dict[str, Dynamics] = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": CartPole(),
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": Pendulum(),
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": Acrobot(),
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": MountainCar(),
    "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv": (
        ContinuousMountainCar()
    ),
}
