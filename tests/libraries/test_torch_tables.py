"""What ddpfix/libraries/ says of torch and accelerate, against the installed releases."""

import abc
import inspect
import re
import typing

import accelerate
import pytest
import torch
import torch.distributed as dist

from ddpfix import libraries
from ddpfix.libraries import accelerate as accelerate_table
from ddpfix.libraries import fsdp as fsdp_table
from ddpfix.libraries import torch as torch_table
from ddpfix.libraries.schema import Trait

POINT_TO_POINT = {"irecv", "isend", "recv", "recv_object_list", "send", "send_object_list"}


@pytest.fixture
def group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def own_names(wrapper):
    inherited = {*dir(torch.nn.Module()), *dir(typing.Generic), *dir(abc.ABC)}
    return {name for name in dir(wrapper) if name not in inherited and not name.startswith("__")}


def test_every_public_name_of_a_module_is_listed():
    public = {name for name in dir(torch.nn.Module()) if not name.startswith("_")}
    assert public == {name for name in torch_table.MODULE_NAMES if not name.startswith("_")}


def test_every_name_of_data_parallel_is_listed():
    assert [
        name for name in own_names(torch.nn.DataParallel(torch.nn.Linear(1, 1))) if not torch_table.DP.has(name)
    ] == []


def test_every_name_of_ddp_is_listed(group):
    names = own_names(torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)))
    assert sorted(name for name in names if not torch_table.DDP.has(name)) == []


def test_the_collectives_are_the_functions_that_move_data_within_a_group():
    def moves_data(name):
        function = vars(dist)[name]
        parameters = inspect.signature(function).parameters if type(function) is type(moves_data) else ()
        return "group" in parameters and ("async_op" in parameters or "object" in name or "barrier" in name)

    found = {name for name in dist.distributed_c10d.__all__ if moves_data(name)} - POINT_TO_POINT
    listed = {name for names in torch_table.COLLECTIVES.values() for name in names.split()}
    assert found == listed - {"_all_gather_base", "_reduce_scatter_base"}


def test_the_layers_that_are_said_to_have_buffers_do():
    def has_buffers(name, **keywords):
        layer = getattr(torch.nn, name)
        return bool(list((layer(**keywords) if name.startswith("Lazy") else layer(2, **keywords)).buffers()))

    assert all(map(has_buffers, torch_table.BUFFERED_LAYERS & set(dir(torch.nn))))
    for name in torch_table.BUFFERED_ON_REQUEST:
        assert has_buffers(name, track_running_stats=True) and not has_buffers(name)


def test_accelerate_has_each_listed_name():
    homes = (accelerate, accelerate.utils, accelerate.state, accelerate.Accelerator, accelerate.PartialState)
    known = {name for home in homes for name in dir(home)} | set(accelerate.PartialState._known_attrs)
    assert {key.partition(":")[2] for key in accelerate_table.LIBRARY.names} - known == set()


def test_every_method_of_the_accelerator_that_communicates_is_listed():
    methods = inspect.getmembers(accelerate.Accelerator, inspect.isfunction)
    bodies = {name: inspect.getsource(method).rpartition('"""')[2] for name, method in methods if name[0] != "_"}
    found = {
        name
        for name, body in bodies.items()
        if re.search(r"\b(wait_for_everyone|\w*main_process_first|gather|reduce)\(", body)
    }
    only_with_some_settings = {"profile"}
    assert "gather_for_metrics" in found
    assert {
        name for name in found if not libraries.collective_of(f"accelerate.Accelerator.{name}")
    } <= only_with_some_settings


def test_torch_has_each_name_that_is_listed_for_sharding():
    from torch.distributed import fsdp, optim
    from torch.distributed.checkpoint import state_dict

    homes = (fsdp, fsdp.FullyShardedDataParallel, optim, optim.ZeroRedundancyOptimizer, state_dict)
    known = {name for home in homes for name in dir(home)}
    assert {key.partition(":")[2] for key in fsdp_table.LIBRARY.names} - known == set()
    keywords = {
        *inspect.signature(fsdp.FullyShardedDataParallel).parameters,
        *inspect.signature(fsdp.fully_shard).parameters,
    }
    assert {fsdp_table.KEEPS_PARAMETERS, *fsdp_table.WRAPS_CHILDREN} <= keywords


def test_every_optimizer_is_listed():
    classes = (cls for cls in vars(torch.optim).values() if inspect.isclass(cls) and cls is not torch.optim.Optimizer)
    assert [cls for cls in classes if not libraries.has_trait(f"torch.optim.{cls.__name__}", Trait.OPTIMIZER)] == []
