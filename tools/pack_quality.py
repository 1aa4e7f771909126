#!/usr/bin/env python3
"""Write the package's two graphs that check a photo's quality, from their source."""

from palm_lightning.deploy.export.formats import write_onnx
from palm_lightning.deploy.export.quality_graphs import quality_graphs
from palm_lightning.quality import GRAPHS

if __name__ == "__main__":
    for name, graph in quality_graphs().items():
        write_onnx(graph, GRAPHS[name])
        print(f"{GRAPHS[name]}: {GRAPHS[name].stat().st_size / 1e3:.0f} kB")
