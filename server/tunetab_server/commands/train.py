"""`tunetab train`: the page's training run, on the native device."""

import argparse
import asyncio

from tunetab_server.commands._run_inputs import add_job_arguments, resolve_job
from tunetab_server.commands._training import train

HELP = "train a LoRA adapter on this machine's GPU"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, default_out="output")


def run(args: argparse.Namespace) -> None:
    if asyncio.run(train(*resolve_job(args), resume=args.resume)).stopped:
        raise KeyboardInterrupt
