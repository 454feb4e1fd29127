"""Layers, training steps and predictions, on tensors that are already on the device."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial

import torch
from mmengine import Config
from mmengine.hub import get_config
from mmengine.optim import build_optim_wrapper
from mmengine.structures import PixelData
from stock import ShiftWindowMSA, stock_model, with_sdpa
from timing import DEVICE, ON_GPU, peak_rates, race, row
from torch import Tensor, nn

from mswin_ext import ops
from mswin_ext.apis.config import load_config
from mswin_ext.apis.load import build_model
from mswin_ext.apis.profile import multiply_adds
from mswin_ext.layers.attention import WindowAttention
from mswin_ext.models.precision import autocast, compute_dtype
from mswin_ext.ops import replay
from mswin_ext.weights import fit_state

# isort: split
from mmseg.structures import SegDataSample

# Rounds, calls in each, and calls to warm up with. On a GPU those reach past the capture of CUDA graphs.
PLAN = (7, 5, replay.CALLS_BEFORE_CAPTURE + 2) if ON_GPU else (5, 1, 1)
Size = tuple[int, int]


def _with_compiled(stock: nn.Module, compile_it: Callable[[nn.Module], nn.Module], compiled: bool) -> dict:
    torch.compiler.reset()
    peers = dict(stock=stock)
    if compiled:
        peers |= {"compiled": compile_it(deepcopy(stock)), "compiled SDPA": compile_it(with_sdpa(deepcopy(stock)))}
    return peers


def _layer_call(layer: Callable[..., Tensor], x: Tensor, backward: bool, *more: object) -> Tensor:
    with torch.set_grad_enabled(backward), autocast(DEVICE, "auto"):
        out = layer(x, *more)
    if backward:
        x.grad = None
        out.backward(out.detach())
    return (x.grad if backward else out).flatten()


def attention(shape: tuple[int, int, int], compiled: bool) -> Iterator[str]:
    """One shifted layer of the heads, and then our operation alone against the time to read and write its maps."""
    x = torch.randn(*shape, 512, device=DEVICE, dtype=compute_dtype(DEVICE))
    tokens, name = x.flatten(1, 2).clone().requires_grad_(), " x ".join(map(str, shape))
    x.requires_grad_()
    for window in (5, 7, 12):
        ours, stock = WindowAttention(512, 8, window, window // 2), ShiftWindowMSA(512, 8, window, window // 2)
        stock.load_state_dict(fit_state(stock, ours.state_dict(), "ours"))
        ours, peers = ours.to(DEVICE).eval(), _with_compiled(stock.to(DEVICE).eval(), torch.compile, compiled)
        for backward, passes in ((False, "forward"), (True, "forward + backward")):
            calls = {key: partial(_layer_call, peer, tokens, backward, shape[1:]) for key, peer in peers.items()}
            timings = race(dict(ours=partial(_layer_call, ours, x, backward), **calls), *PLAN)
            yield row(f"attention layer, {name}, window {window}, {passes}", timings)
        if ON_GPU:
            qkv = x.detach().repeat(1, 1, 1, 3).requires_grad_()
            table = ours.w_msa.relative_position_bias_table
            forward = partial(ops.window_attention, qkv, table, window, window // 2, backend="triton")
            reverse = partial(torch.autograd.grad, forward(), (qkv, table), x.detach(), retain_graph=True)
            for work, maps, passes in ((forward, 4, "forward"), (reverse, 7, "backward")):
                floor = maps * x.nbytes / peak_rates()[1]
                yield row(f"kernel alone, window {window}, {passes}", race(dict(ours=work), PLAN[0], 20), floor)


def twins(config: str | Config) -> tuple[Config, nn.Module, nn.Module]:
    """One of our MSwin models and its stock twin, with the same random weights."""
    cfg = load_config(config, {"model.backbone.pretrained": None})
    ours, stock = build_model(cfg), build_model(Config(dict(model=stock_model(cfg.model))))
    stock.load_state_dict(fit_state(stock, ours.state_dict(), "ours"))
    return cfg, ours.to(DEVICE), stock.to(DEVICE)


def _compiled_segmentor(model: nn.Module) -> nn.Module:
    for part in (model.backbone, model.neck, model.decode_head, model.auxiliary_head):
        part.forward = torch.compile(part.forward)
    for head in (model.decode_head, model.auxiliary_head):
        head._stack_batch_gt = torch.compiler.disable(head._stack_batch_gt)
        head.loss_by_feat = torch.compile(head.loss_by_feat)
    return model


def _data(batch: int, size: Size, classes: int) -> Callable[[], dict]:
    images = torch.randint(256, (batch, 3, *size), dtype=torch.uint8, device=DEVICE)
    labels = torch.randint(classes, (batch, 1, size[0] // 16, size[1] // 16), device=DEVICE)
    labels = labels.repeat_interleave(16, 2).repeat_interleave(16, 3)
    metainfo = dict(ori_shape=size, img_shape=size)
    return lambda: dict(
        inputs=list(images),
        data_samples=[SegDataSample(gt_sem_seg=PixelData(data=y), metainfo=metainfo) for y in labels],
    )


def _step(model: nn.Module, cfg: Config, data: Callable[[], dict], size: Size) -> Callable[[], None]:
    """A training step. Every side gets our optimiser, which is faster than mmengine's default."""
    model.data_preprocessor.size, optimizer = size, build_optim_wrapper(model, cfg.optim_wrapper)

    def step() -> None:
        model.train_step(data(), optimizer)

    return step


def _predict(model: nn.Module, data: Callable[[], dict], compare: bool = True) -> Tensor | None:
    with torch.no_grad():
        logits = model.test_step(data())[0].seg_logits.data
    return logits if compare else None


def _floor(model: nn.Module, size: Size, passes: int) -> float:
    return passes * multiply_adds(model, size)["macs_run"] / peak_rates()[0]


def step_contenders(
    config: str | Config, batch: int, size: Size, compiled: bool
) -> tuple[dict[str, Callable], nn.Module, nn.Module]:
    cfg, ours, stock = twins(config)
    data = _data(batch, size, ours.num_classes)
    models = dict(ours=ours, **_with_compiled(stock, _compiled_segmentor, compiled))
    return {name: _step(m.train(), cfg, data, size) for name, m in models.items()}, ours, stock


def training(config: str, batch: int, size: Size, compiled: bool, lean: bool = False) -> Iterator[str]:
    """With `lean`, ours is timed again afterwards with `with_cp` in the neck and the head."""
    contenders, ours, stock = step_contenders(config, batch, size, compiled)
    start = deepcopy(stock.state_dict())
    rows = {"": (timings := race(contenders, *PLAN))}
    if lean:
        replay._histories.clear()  # So that the graphs' memory is counted again.
        for part in (*ours.neck.modules(), *ours.decode_head.modules()):
            part.with_cp = True
        rows[", with_cp"] = timings | race(dict(ours=contenders["ours"]), *PLAN)
    # Dropout makes the steps differ, so the networks are compared without it. That comes last, to leave all compiling
    # to the race.
    ours.load_state_dict(fit_state(ours, start, "stock"))
    stock.load_state_dict(start)
    data = _data(batch, size, ours.num_classes)
    race({name: partial(_predict, m.eval(), data) for name, m in dict(ours=ours, stock=stock).items()}, rounds=0)
    floor = _floor(ours, size, 3 * batch)
    for variant, timings in rows.items():
        yield row(f"training step, {config}{variant}, {batch} x {size[0]} x {size[1]}", timings, floor)


def prediction(config: str, size: Size, compiled: bool) -> Iterator[str]:
    _, ours, stock = twins(config)
    data = _data(1, size, ours.num_classes)
    models = dict(ours=ours, **_with_compiled(stock, _compiled_segmentor, compiled))
    timings = race({name: partial(_predict, m.eval(), data) for name, m in models.items()}, *PLAN)
    yield row(f"prediction, {config}, {size[0]} x {size[1]}", timings, _floor(ours, size, 1))


def backbone(batch: int, size: Size) -> Iterator[str]:
    """The backbone of mmseg's UPerNet config, with and without its type changed."""
    image = torch.randn(batch, 3, *size, device=DEVICE)
    ours, stock = (
        build_model(load_config("fused_swin_upernet_ade20k", {"model.backbone.type": kind})).backbone.to(DEVICE)
        for kind in ("FusedSwinTransformer", "SwinTransformer")
    )
    stock.load_state_dict(ours.state_dict())

    def passes(model: nn.Module) -> Tensor | None:
        model.zero_grad()
        with autocast(DEVICE, "auto"):
            maps = model(image)
        torch.autograd.backward(maps, [x.detach() for x in maps])
        return None if model.training else maps[-1].detach()

    contenders = dict(ours=partial(passes, ours), stock=partial(passes, stock))
    timings = race(contenders, *PLAN)
    ours.eval()
    stock.eval()
    race(contenders, rounds=0)
    yield row(f"UPerNet's Swin-T backbone, forward + backward, {batch} x {size[0]} x {size[1]}", timings)


def swinlab(batch: int, crop: Size, size: Size) -> Iterator[str]:
    """Against its paper's rival, a different network: the outputs are not compared."""
    cfg, rival = (
        load_config("swinlab_cityscapes"),
        get_config("mmseg::deeplabv3/deeplabv3_r50-d8_4xb2-80k_cityscapes-512x1024.py"),
    )
    rival.model.type = "StockSegmentor"
    models = dict(ours=build_model(cfg).to(DEVICE), stock=build_model(rival).to(DEVICE))
    steps = {name: _step(m, cfg, _data(batch, crop, 19), crop) for name, m in models.items()}
    name = "SwinLab against DeepLabv3 ResNet-50"
    yield row(f"{name}, training step, {batch} x {crop[0]} x {crop[1]}", race(steps, *PLAN))
    calls = {key: partial(_predict, m.eval(), _data(1, size, 19), compare=False) for key, m in models.items()}
    yield row(f"{name}, prediction, {size[0]} x {size[1]}", race(calls, *PLAN))
