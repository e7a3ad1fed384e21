"""The base class of all classifiers, with the loops that fit a model and label voxels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.model import Features, Model
from napari_quorum.parameters import parameter, parameters_of, validate, values_of

if TYPE_CHECKING:
    from napari_quorum.kernels.packed import PackedSample, PackedVoxels


def radius_parameter(default: int) -> Any:
    """Declare the radius of a classifier's neighbourhood, as a field of its dataclass.

    Use this in place of `parameter` for any distance at which a classifier reads neighbours. Each
    block of the image is then read with a wide enough margin, so the result does not depend on the
    blocks. In 2-D the neighbourhood is a square of 8 or 24 voxels. In 3-D it is an octahedron of 6
    or 24.

    Parameters
    ----------
    default
        The default radius in voxels, 1 or 2.

    Returns
    -------
    dataclasses.Field
        The field, to be assigned in the body of the class.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True, kw_only=True)
    ... class Mine(nq.Classifier):
    ...     radius: int = nq.radius_parameter(1)
    >>> Mine(radius=2).halo
    2
    """
    help = "The radius of the neighbourhood in voxels: a square in 2-D, an octahedron in 3-D."
    return parameter(default, help, low=1, high=2, is_radius=True)


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """The base class of all classifiers. Subclass it to add a classifier of your own.

    An instance holds only parameters. What it learns from an image is a `Model`. The fit runs on a
    sample of the voxels. It starts with `begin` and `observe`, and then alternates between
    `memberships` and `update` until the centres stop moving. `label` then gives the memberships of
    every block of the image. These five steps are those of fuzzy c-means (FCM), and a subclass
    overrides the ones in which it differs. They may be written in plain NumPy.

    The equations of all classifiers use these symbols:

    - ``x`` is a voxel's intensity, scaled so that the bright tissues are near 1.
    - ``v_i`` is the centre of class i, and ``u_i`` is the voxel's membership of that class.
    - ``d_i = (x − v_i)²`` is the squared distance to the centre, summed over the channels. A prior
      adds a penalty to it.
    - ``m`` is the fuzzifier.
    - ``fuzzy(D)`` turns any distances into memberships that sum to 1, with the most for the nearest
      class: ``u_i = D_i^(−1/(m−1)) / Σ_j D_j^(−1/(m−1))``.
    - ``mean(f)`` is the mean of f over the voxel's neighbours in the mask, without the voxel.
      ``local_mean(f)`` includes the voxel itself.
    - ``Σ`` with no index sums over all voxels.
    - "Normalised" means divided by the sum over the classes.

    The steps see voxels as a flat row with padding. They are given a ``patch``, or a ``sample`` in
    the fit, which has these members:

    - ``x`` holds the intensities as (channels, voxels).
    - ``inside`` is (voxels,), with 1 in the mask. What a step returns elsewhere is ignored.
    - ``covariates[name]`` holds a further image as (rows, voxels).
    - ``penalty`` is what a prior adds to the distances, as (classes, voxels), or None.
    - ``neighbour_mean(f, radius)`` computes ``mean(f)`` along the last axis.
    - ``blend_neighbours(alpha, radius)`` computes the `Features` of the distance ``d + α mean(d)``.
    - ``weight``, in a sample only, is each voxel's weight in the centres, as (voxels,).

    Attributes
    ----------
    id
        The default name of a member. A subclass of `Classifier` gets its own name in lower case.
    title
        The name in messages. By default it is the name of the class that set the id.
    feedback
        Set it above 0 if `memberships` uses the previous memberships. `label` then repeats that
        step this many times.

    Examples
    --------
    Hard k-means differs from FCM only in its memberships:

    >>> class KMeans(nq.Classifier):
    ...     def memberships(self, patch, seen, model, previous, depth):
    ...         d = ((seen.z - model.centers[:, :, None]) ** 2).sum(axis=1)
    ...         return d == d.min(axis=0)
    >>> sample = nq.samples.phantom_2d()
    >>> result = nq.segment(sample.image, 4, members=[KMeans(), "sfcm"])
    >>> result.evaluate(sample.truth).members["kmeans"]["SA"] > 0.9
    True
    """

    id: ClassVar[str]
    title: ClassVar[str]
    feedback: ClassVar[int] = 0

    m: float = parameter(
        2.0, "The fuzzifier. A larger value gives softer memberships.", low=1, above_low=True
    )
    tolerance: float = parameter(
        1e-4, "The fit stops when no centre moves this far, in scaled intensity.", low=0, high=0.1
    )
    max_sweeps: int = parameter(300, "The largest number of iterations.", low=1, high=10_000)

    def __init_subclass__(cls) -> None:
        # A user's class is named after itself, unless it states or inherits an id.
        if not hasattr(cls, "id") and not cls.__module__.startswith("napari_quorum."):
            cls.id = cls.__name__.lower()
        if "id" in vars(cls) and "title" not in vars(cls):
            cls.title = cls.__name__

    def __post_init__(self) -> None:
        validate(self, f"{self.title}'s ")

    @cached_property
    def largest_radius(self) -> int:
        """The distance in voxels at which one iteration reads a voxel's neighbours."""
        values = zip(parameters_of(self).values(), values_of(self).values(), strict=True)
        return max((int(value) for declared, value in values if declared.is_radius), default=0)

    @property
    def halo(self) -> int:
        """The margin in voxels that `label` needs around a block."""
        return self.largest_radius * max(self.feedback, 1)

    def begin(self, sample: PackedSample, fcm: Model) -> Model:
        """Make the model from which the fit starts. By default this is the result of FCM.

        Parameters
        ----------
        sample
            The voxels on which the model is fitted.
        fcm
            The model that FCM has fitted to them.

        Returns
        -------
        Model
            The first model.

        Examples
        --------
        >>> class Darker(nq.FCM):
        ...     def begin(self, sample, fcm):
        ...         return nq.Model.at(0.9 * fcm.centers)
        >>> nq.segment(nq.samples.phantom_2d().image, 4, members=[Darker()]).n_classes
        4
        """
        return fcm

    def observe(self, patch: PackedVoxels, model: Model) -> Features:
        """Compute the values from which distances are measured. By default, the intensities.

        It is called once before the iterations, so the result must not depend on the centres.

        Parameters
        ----------
        patch
            The voxels of the sample, or of one block of the image.
        model
            The current model.

        Returns
        -------
        Features
            Their ``z`` is (channels, voxels). The other steps receive them as ``seen``.

        Examples
        --------
        >>> class Clipped(nq.FCM):
        ...     def observe(self, patch, model):
        ...         return nq.Features(patch.x.clip(0.1, 0.9))
        >>> nq.segment(nq.samples.phantom_2d().image, 4, members=[Clipped()]).n_classes
        4
        """
        return Features(patch.x)

    def unbiased(self, patch: PackedVoxels, model: Model, depth: int) -> Floats:
        """Get the intensities (channels, voxels) corrected for the model's own bias field, if any.

        The tissue fractions are computed from them.
        """
        return patch.x

    def memberships(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        """Compute the memberships of one iteration. By default they are ``u = fuzzy(d)``.

        Parameters
        ----------
        patch
            The voxels of the sample, or of one block of the image.
        seen
            What `observe` returned.
        model
            The current model.
        previous
            The memberships of the previous iteration, (classes, voxels), or None in the first. To
            use them, set `feedback`.
        depth
            How many voxels into the margin the result must be valid. Plain NumPy code computes all
            voxels, and can ignore this.

        Returns
        -------
        array
            (classes, voxels). Values outside the mask are ignored.

        Examples
        --------
        >>> class Softmax(nq.Classifier):
        ...     def memberships(self, patch, seen, model, previous, depth):
        ...         d = ((seen.z - model.centers[:, :, None]) ** 2).sum(axis=1)
        ...         u = np.exp(-50 * (d - d.min(axis=0)))
        ...         return u / u.sum(axis=0)
        >>> result = nq.segment(nq.samples.phantom_2d().image, 4, members=[Softmax()])
        >>> result.memberships("softmax").shape
        (4, 256, 256)
        """
        return patch.memberships(seen, model, self.m, depth)

    def update(self, sample: PackedSample, seen: Features, model: Model, u: Floats) -> Model:
        """Compute the next model from the memberships. By default ``v_i = Σ u_i^m z / Σ u_i^m``.

        Parameters
        ----------
        sample
            The voxels on which the model is fitted. Weight every sum by ``sample.weight``.
        seen
            What `observe` returned.
        model
            The current model.
        u
            What `memberships` returned, (classes, voxels).

        Returns
        -------
        Model
            The model with new centres, (classes, channels) in scaled intensity.

        Examples
        --------
        >>> class Unsquared(nq.FCM):
        ...     def update(self, sample, seen, model, u):
        ...         weights = u * sample.weight
        ...         return nq.Model.at(weights @ seen.z.T / weights.sum(axis=1)[:, None])
        >>> nq.segment(nq.samples.phantom_2d().image, 4, members=[Unsquared()]).n_classes
        4
        """
        return model.moved(sample.sums(u, self.m, seen))

    def class_moments(self, sample: PackedSample, fcm: Model) -> tuple[Floats, Floats]:
        """Compute each class's size Σ u^m and scatter Σ u^m d under FCM, each as (classes,).

        The scatters add up to FCM's objective.
        """
        sample, seen = sample.fork(), Features(sample.x)
        u, d = sample.memberships(seen, fcm, self.m), sample.distances(seen, fcm)
        mass, scatter = (sample.sums(u, self.m, seen, factor)[1, :, 0] for factor in (None, d))
        return np.maximum(mass, 1e-30), scatter

    def fit(self, sample: PackedSample, start: Model) -> Model:
        """Iterate from ``start`` until the centres stop moving. A bias field is left unchanged."""
        sample = sample.fork()
        model, seen, u = start, self.observe(sample, start), None
        if self.feedback:
            # Later iterations update only the core of each sampled box. The voxels around it keep
            # these first memberships, so both buffers must have them.
            u = self._checked_memberships(sample, seen, model, None, self.largest_radius)
            sample.membership_buffer(len(u), besides=u)[...] = u
        for iteration in range(1, self.max_sweeps + 1):
            u = self._checked_memberships(sample, seen, model, u, 0)
            model, before = self.update(sample, seen, model, u), model
            if np.abs(model.centers - before.centers).max() < self.tolerance:
                return replace(model, sweeps=iteration, stop_reason="converged")
        return replace(model, sweeps=self.max_sweeps, stop_reason="sweep limit")

    def label(self, patch: PackedVoxels, model: Model) -> Floats:
        """Compute the final memberships of a block. The member votes for the largest of them.

        By default it calls `memberships` once, and then `feedback` more times. That number is fixed
        and the block's margin is wide enough for it, so the result does not depend on the blocks.

        Parameters
        ----------
        patch
            The voxels of one block of the image, with its margin.
        model
            The fitted model.

        Returns
        -------
        array
            (classes, voxels), which sum to 1 over the classes inside the mask.

        Examples
        --------
        >>> class Hard(nq.FCM):
        ...     def label(self, patch, model):
        ...         u = super().label(patch, model)
        ...         return u == u.max(axis=0)
        >>> result = nq.segment(nq.samples.phantom_2d().image, 4, members={"hard": Hard()})
        >>> np.unique(result.memberships("hard"))
        array([0., 1.], dtype=float32)
        """
        seen = self.observe(patch, model)
        u = self._checked_memberships(patch, seen, model, None, self.feedback * self.largest_radius)
        for remaining in reversed(range(self.feedback)):
            u = self._checked_memberships(patch, seen, model, u, remaining * self.largest_radius)
        return u

    def _checked_memberships(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        return patch.checked_memberships(
            self.memberships(patch, seen, model, previous, depth), model
        )
