"""A device that is not there: its tensors follow CUDA's rules, and hold their data on the CPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

SIMULATED = torch.device("meta")


class Remote(torch.Tensor):
    """A tensor that claims another device. Like CUDA's, it mixes with no CPU tensor or array."""

    @staticmethod
    def __new__(cls, data):
        layout = {"strides": data.stride(), "storage_offset": data.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, data.shape, dtype=data.dtype, device=SIMULATED, **layout
        )
        tensor.content = data
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise RuntimeError("used outside the simulation")

    def tolist(self):
        return self.content.tolist()

    @property
    def __cuda_array_interface__(self):
        """As PyTorch gives it for a contiguous CUDA tensor."""
        assert self.is_contiguous() and not self.requires_grad
        data = self.content.data_ptr() if self.numel() else 0, False
        return self.content.numpy().__array_interface__ | {"data": data, "version": 2}


class Accelerator(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        remote, name = (
            any(isinstance(x, Remote) for x in tensors),
            operation.overloadpacket.__name__,
        )
        if not remote and kwargs.get("device") != SIMULATED:
            return operation(*args, **kwargs)
        may_mix = name == "copy_" or (
            (name.startswith(("index_put", "_index_put")) or name == "index")
            and isinstance(args[0], Remote)
        )
        if not may_mix and remote and any(x.ndim and not isinstance(x, Remote) for x in tensors):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        plain, options = tree_map_only(Remote, lambda x: x.content, (args, kwargs))
        result = operation(*plain, **options | ({"device": "cpu"} if options.get("device") else {}))
        if (kwargs.get("device") or SIMULATED) != SIMULATED or (name == "copy_" and args[0].is_cpu):
            return result
        return return_and_correct_aliasing(
            operation, args, kwargs, tree_map_only(torch.Tensor, Remote, result)
        )


class Uploads(TorchFunctionMode):
    """Tensors made from Python data bypass the dispatcher, so they start on the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        uploads = function in (torch.tensor, torch.as_tensor) and not isinstance(args[0], Remote)
        if uploads and kwargs.get("device") == SIMULATED:
            return function(*args, **kwargs | {"device": "cpu"}).to(SIMULATED)
        return function(*args, **kwargs)
