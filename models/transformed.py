"""The transformed mixture and TCA, on Frey's faces and on small digits, both under shifts.

The papers' digits were CEDAR's, with shears as well as shifts. Ours are scikit-learn's 8×8 digits
(Alpaydin and Kaynak), shifted here, so the published errors give a direction and not a target.
They are recalled, not checked against the papers.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import linalg, ndimage
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import pgm_vision as pgv
from pgm_vision import models

FACTORS = 4


def shifted(images: np.ndarray, reach: int) -> np.ndarray:
    offsets = np.random.default_rng(0).integers(-reach, reach + 1, (len(images), 2))
    return np.stack([np.roll(x, u, (0, 1)) for x, u in zip(images, offsets, strict=True)])


def overlap(fit: pgv.Fit, patterns: np.ndarray) -> float:
    """The share of a fit's subspace within that of some patterns, wherever its origin lies."""
    loadings = np.asarray(fit.params["loadings"][0], float)
    basis = linalg.orth(loadings.reshape(len(loadings), -1).T)
    other = linalg.orth(patterns.reshape(len(patterns), -1).T).reshape(*patterns.shape[1:], -1)
    moved = (np.roll(other, u, (0, 1)).reshape(len(basis), -1) for u in np.ndindex(other.shape[:2]))
    return max(np.sum((basis.T @ x) ** 2) for x in moved) / len(loadings)


def faces(data: Path, out: Path) -> None:
    still = np.load(data / "frey_faces/frey_faces.npz")["images"] / 255
    moving = shifted(still, 4)
    order = np.random.default_rng(0).permutation(len(still))
    train, test = moving[order[400:]], moving[order[:400]]
    expressions = np.asarray(pgv.fit(models.factor_analysis, still, FACTORS).params["loadings"][0])
    orders = [(0, 1), (1, 0), (1, 1), (2, 0), (0, 2)]
    gradients = np.stack(
        [ndimage.gaussian_filter(still.mean(0), 2, n, mode="wrap") for n in orders]
    )
    print(f"Frey faces shifted by up to 4 pixels, {FACTORS} factors")
    print(f"{'':18}{'held-out nats':>14}{'expressions':>13}{'blurred gradients':>19}")
    for model in (models.factor_analysis, models.tca):
        fit = pgv.fit(model, train, FACTORS)
        shares = f"{overlap(fit, expressions):13.0%}{overlap(fit, gradients):19.0%}"
        print(f"{model.name:18}{fit.score(test) / len(test):14.1f}{shares}")
        pgv.plots.components(fit).savefig(out / f"frey_{model.name}.png")


def digits() -> None:
    images, labels = load_digits().images / 16, load_digits().target
    images = shifted(images + np.random.default_rng(1).uniform(-0.1, 0.1, images.shape), 1)
    flat = images.reshape(len(images), -1)
    train = np.random.default_rng(2).random(len(images)) < 0.7

    def clustering_error(fit: pgv.Fit) -> float:
        counts = np.zeros((10, 10))
        np.add.at(counts, (np.asarray(fit.decode()["class"]), labels), 1)
        return 1 - counts.max(1).sum() / len(labels)

    def recognition_error(model: pgv.Model, **settings: int) -> float:
        fewest = np.bincount(labels[train]).min()
        fits = [
            pgv.fit(model, images[train & (labels == d)][:fewest], 6, **settings) for d in range(10)
        ]
        scores = [fit.score(images[~train], per_item=True) for fit in fits]
        return float(np.mean(np.argmax(scores, 0) != labels[~train]))

    neighbour = KNeighborsClassifier(1).fit(flat[train], labels[train])
    mixture = pgv.fit(models.gaussian_mixture, flat, 10, "diagonal")
    transformed = pgv.fit(models.transformed_mixture, images, 10, max_shift=1)
    rows = [
        ("Clustering: mixture of Gaussians", clustering_error(mixture), 0.53),
        ("Clustering: transformed mixture", clustering_error(transformed), 0.26),
        (
            "Recognition: nearest neighbour",
            1 - neighbour.score(flat[~train], labels[~train]),
            0.075,
        ),
        ("Recognition: factor analysis", recognition_error(models.factor_analysis), 0.032),
        ("Recognition: TCA", recognition_error(models.tca, max_shift=1), 0.027),
    ]
    print(f"{'Digits shifted by up to 1 pixel':36}{'our error':>10}{'published':>11}")
    for name, ours, published in rows:
        print(f"{name:36}{ours:10.1%}{published:11.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    faces(arguments.data, arguments.out)
    digits()


if __name__ == "__main__":
    main()
