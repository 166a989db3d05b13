"""`tunetab train`: the page's training run, on the native device."""

import argparse
import asyncio

from tunetab_server.commands._job_options import add_job_arguments, allows_code, resolve_job
from tunetab_server.commands._training import train

HELP = "train a LoRA adapter on this machine's GPU"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, default_out="output")


def run(args: argparse.Namespace) -> None:
    job, folder = resolve_job(args)
    if not asyncio.run(train(job, folder, resume=args.resume, allow_code=allows_code(args))):
        raise KeyboardInterrupt
