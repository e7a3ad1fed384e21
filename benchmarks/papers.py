"""Rerun the experiments of both founding papers, and write their tables and figures."""

import argparse
from pathlib import Path

import papers_al_taie
import papers_el_harchaoui
from papers_output import Output


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/papers"))
    parser.add_argument(
        "--ibsr", type=Path, help="a folder of IBSR_NN/IBSR_NN.nii.gz and IBSR_NN_seg.nii.gz"
    )
    parser.add_argument(
        "--voxel-size", type=int, default=1, help="of the simulated brain, in mm; more is quicker"
    )
    options = parser.parse_args(arguments)
    truths = sorted(options.ibsr.glob("IBSR_*/IBSR_*_seg.nii.gz")) if options.ibsr else []
    if options.ibsr and not truths:
        parser.error(f"{options.ibsr} holds no IBSR_NN/IBSR_NN_seg.nii.gz")

    output = Output(options.output)
    papers_al_taie.phantom(output)
    papers_al_taie.brainweb(output)
    papers_el_harchaoui.x12(output)
    papers_el_harchaoui.uci(output)
    papers_el_harchaoui.noise_sweeps(output, options.voxel_size)
    if truths:
        papers_el_harchaoui.ibsr(output, truths)
    print(f"Tables and figures: {options.output}")


if __name__ == "__main__":
    main()
