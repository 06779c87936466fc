"""The textbook models on Frey's faces. They have no published scores, so peers set the standard."""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.mixture import GaussianMixture

import pgm_vision as pgv
from pgm_vision import models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    faces = np.load(parser.parse_args().data / "frey_faces/frey_faces.npz")["images"]
    faces = faces.reshape(len(faces), -1) / 255
    points = PCA(8, svd_solver="full").fit_transform(faces)
    x, y = points.T[:2]

    def row(name: str, fit: pgv.Fit, peer: float | None = None) -> None:
        theirs = "" if peer is None else f"{peer:10.3f}"
        print(f"{name:44}{fit.score() / len(faces):10.3f}{theirs}")

    print(f"{'Log likelihood per face':44}{'ours':>10}{'peer':>10}")
    exact = stats.multivariate_normal.logpdf(points, points.mean(0), np.cov(points.T, bias=True))
    row("Gaussian, 8 principal components", pgv.fit(models.gaussian, points), exact.mean())
    errors = y - np.polyval(np.polyfit(x, y, 1), x)
    row(
        "Line, second component on first",
        pgv.fit(models.line, x, y),
        stats.norm.logpdf(errors, 0, errors.std()).mean(),
    )
    row("Two lines", pgv.fit(models.lines, x, y, restarts=5))
    for ours, theirs in (("full", "full"), ("tied", "tied"), ("diagonal", "diag")):
        peer = GaussianMixture(
            6, covariance_type=theirs, tol=1e-5, max_iter=500, n_init=10, random_state=0
        )
        fit = pgv.fit(models.gaussian_mixture, points, 6, ours, restarts=10)
        row(f"Mixture of 6, {ours}, best of 10", fit, peer.fit(points).score(points))
    row(
        "PPCA, 8 factors, all pixels",
        pgv.fit(models.ppca, faces, 8),
        PCA(8).fit(faces).score(faces),
    )
    peer = FactorAnalysis(8, svd_method="lapack").fit(faces)
    row("Factor analysis, 8 factors", pgv.fit(models.factor_analysis, faces, 8), peer.score(faces))
    row("Mixture of 4 PPCA", pgv.fit(models.ppca, faces, 8, 4))
    row("Mixture of 4 factor analysers", pgv.fit(models.factor_analysis, faces, 8, 4))


if __name__ == "__main__":
    main()
