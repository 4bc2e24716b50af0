"""Tune a model with Optuna. Four trials share a GPU, and a hopeless one is stopped at once.

    pip install optuna
    python search.py                            on this machine, without a GPU
    PILOTAGE_SITE=site.toml python search.py    on a cluster

The study stays in this script. Trials are jobs, which report their loss after each epoch.
"""

import concurrent.futures
import math
import os
import threading
import time

import optuna

import pilotage

TRIALS, AT_ONCE, EPOCHS = 16, 4, 20


def train(rate):
    """Stands for training on the GPU. The best rate is 0.01."""
    try:
        for epoch in range(EPOCHS):
            time.sleep(0.15)
            loss = abs(math.log10(rate) + 2) + 1 / (1 + epoch)
            pilotage.report((epoch, loss))
        return loss
    finally:  # This also runs in a trial that is stopped.
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "none")
        print(f"process {os.getpid()} on GPU {gpu} ended its trial at {time.time():.3f}")


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    sampler=optuna.samplers.RandomSampler(seed=1), pruner=optuna.pruners.MedianPruner(AT_ONCE)
)
running, pruned, lock = {}, set(), threading.Lock()


def start(pool):
    trial = study.ask()
    rate = trial.suggest_float("rate", 1e-5, 1, log=True)
    future = pool.options(name=f"trial {trial.number}").submit(train, rate)
    running[future] = trial
    future.add_progress_callback(judge)


def judge(future, progress):
    epoch, loss = progress
    with lock:
        if future not in running or future in pruned:
            return
        running[future].report(loss, epoch)
        if not running[future].should_prune():
            return
        pruned.add(future)
    print(f"job {future.id} is pruned at {time.time():.3f}")
    future.stop()


with pilotage.Executor(run="runs/search", max_workers=AT_ONCE) as executor:
    pool = executor.options(gpus=1 / AT_ONCE if "PILOTAGE_SITE" in os.environ else 0)
    for _ in range(AT_ONCE):
        start(pool)
    while running:
        done, _ = concurrent.futures.wait(list(running), return_when="FIRST_COMPLETED")
        with lock:
            for future in done:
                trial = running.pop(future)
                if future.cancelled() or getattr(future.exception(), "cause", "") == "stopped":
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                else:
                    study.tell(trial, future.result())
                if len(study.trials) < TRIALS:
                    start(pool)

print(f"best rate: {study.best_params['rate']:.4f}")
