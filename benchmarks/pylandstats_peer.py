"""The metrics that pylandstats shares with gridlake, at all three levels.

python pylandstats_peer.py MAP [enn]      prints some of the landscape's, by gridlake's names
"""

import json
import sys

import pylandstats

PATCH = [
    "area",
    "perimeter",
    "perimeter_area_ratio",
    "shape_index",
    "fractal_dimension",
    "core_area",
]
COMMON = {
    "np": "number_of_patches",
    "pd": "patch_density",
    "lpi": "largest_patch_index",
    "te": "total_edge",
    "ed": "edge_density",
    "lsi": "landscape_shape_index",
    "tca": "total_core_area",
    "mesh": "effective_mesh_size",
    "area_mn": "area_mn",
    "para_mn": "perimeter_area_ratio_mn",
    "shape_mn": "shape_index_mn",
}


def main(path: str, with_enn: bool) -> None:
    patch, common = PATCH, COMMON
    if with_enn:
        patch = [*patch, "euclidean_nearest_neighbor"]
        common = {**common, "enn_mn": "euclidean_nearest_neighbor_mn"}
    whole = {**common, "ta": "total_area", "shdi": "shannon_diversity_index"}
    landscape = pylandstats.Landscape(path, neighborhood_rule="8")
    landscape.compute_patch_metrics_df(metrics=patch)
    landscape.compute_class_metrics_df(metrics=[*common.values(), "proportion_of_landscape"])
    found = landscape.compute_landscape_metrics_df(metrics=list(whole.values()))
    del whole["shdi"]  # which pylandstats takes from adjacencies, and not from areas
    print(json.dumps({ours: float(found[theirs].item()) for ours, theirs in whole.items()}))


if __name__ == "__main__":
    main(sys.argv[1], "enn" in sys.argv[2:])
