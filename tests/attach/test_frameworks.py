"""`attach` under the real Lightning, Hugging Face Trainer, DDP and FSDP2."""

import os

import pytest
import torch
from torch import distributed, nn

import kernbench
from tests.attach.loops import Net, assert_same, batch, first_auto_coefficient, loss_at, sgd, with_loss_term

STEPS = 4


@pytest.fixture(scope="module")
def expected():
    coefficient = first_auto_coefficient()
    return coefficient, with_loss_term(coefficient=coefficient, steps=STEPS)


def examples():
    return [{"x": x, "labels": y} for step in range(STEPS) for x, y in zip(*batch(step), strict=True)]


@pytest.mark.filterwarnings("ignore")
def test_lightning_with_accumulation_and_a_resume(expected, tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, given):
            return nn.functional.cross_entropy(self.net(given["x"]), given["labels"])

        def train_dataloader(self):
            return torch.utils.data.DataLoader(examples()[16 * self.current_epoch :][:16], 4)

        def configure_optimizers(self):
            self.handle = kernbench.attach(self, optimizer := sgd(self), "eadk")
            return optimizer

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    for epochs, start in ((1, None), (2, tmp_path / "saved.ckpt")):
        trainer = lightning.Trainer(
            max_epochs=epochs, accumulate_grad_batches=2, reload_dataloaders_every_n_epochs=1, **quiet
        )
        trainer.fit(module := Module(), ckpt_path=start)
        trainer.save_checkpoint(tmp_path / "saved.ckpt")
    assert module.handle.coefficient == pytest.approx(expected[0])
    assert_same(module.net, expected[1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("resume", [False, True])
def test_the_hugging_face_trainer_with_accumulation(expected, tmp_path, resume):
    import transformers

    class WithLoss(Net):
        def forward(self, x, labels):
            return {"loss": nn.functional.cross_entropy(super().forward(x), labels)}

    class Attach(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, model, optimizer, **others):
            self.handle = kernbench.attach(model, optimizer, "eadk")

    class InOrder(transformers.Trainer):
        def _get_train_sampler(self, *dataset):
            return torch.utils.data.SequentialSampler(self.train_dataset)

    settings = transformers.TrainingArguments(
        tmp_path, per_device_train_batch_size=4, gradient_accumulation_steps=2, num_train_epochs=1, save_steps=2,
        lr_scheduler_type="constant", max_grad_norm=0, use_cpu=True, report_to=[], disable_tqdm=True,
    )  # fmt: skip
    for start in [None, str(tmp_path / "checkpoint-2")][: 1 + resume]:
        model, callback = WithLoss(), Attach()
        trainer = InOrder(
            model, settings, train_dataset=examples(), callbacks=[callback], optimizers=(sgd(model), None)
        )
        trainer.train(start)
    assert callback.handle.coefficient == pytest.approx(expected[0])
    assert_same(model, expected[1])


def test_timm_s_lookahead_wrapper():
    from timm.optim import Lookahead

    handle = kernbench.attach(model := Net(), optimizer := Lookahead(sgd(model)), "eadk")
    loss_at(model, 0).backward()
    optimizer.step()
    assert handle.coefficient == pytest.approx(first_auto_coefficient())


def wrapped(kind):
    from torch.distributed.fsdp import fully_shard

    model = Net()
    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    mesh = distributed.init_device_mesh("cpu", (2,))
    fully_shard(model.a, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def one_rank(rank, folder):
    """Each takes half of every batch, and starts anew from a distributed checkpoint halfway."""
    from torch.distributed.checkpoint import load, save
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for kind in ("ddp", "fsdp2"):
        for steps in (range(2), range(2, STEPS)):
            handle = kernbench.attach(model := wrapped(kind), optimizer := sgd(model), "eadk")
            if steps.start:
                state = dict(
                    zip(("model_state_dict", "optim_state_dict"), get_state_dict(model, optimizer), strict=True)
                )
                load(state, checkpoint_id=folder / kind)
                set_state_dict(model, optimizer, **state)
            for step in steps:
                optimizer.zero_grad()
                loss_at(model, step, slice(rank, None, 2)).backward()
                optimizer.step()
            state = dict(zip(("model_state_dict", "optim_state_dict"), get_state_dict(model, optimizer), strict=True))
            save(state, checkpoint_id=folder / kind)
        weights = [p.full_tensor() if kind == "fsdp2" else p for p in model.parameters()]
        torch.save((handle.coefficient, weights), folder / f"{kind}-{rank}.pt")
    distributed.barrier()
    os._exit(0)  # gloo's threads can abort an interpreter that is shutting down


def test_two_processes_under_ddp_and_fsdp2_with_a_resume(expected, tmp_path):
    torch.multiprocessing.spawn(one_rank, (tmp_path,), nprocs=2)
    for kind in ("ddp", "fsdp2"):
        first, second = (torch.load(tmp_path / f"{kind}-{rank}.pt") for rank in range(2))
        assert first[0] == second[0] == pytest.approx(expected[0])
        assert all(map(torch.equal, first[1], second[1]))
        torch.testing.assert_close(first[1], list(expected[1].parameters()))
