"""Every named convolution and pooling op of linalg. Its name tells what it computes."""

import itertools

import numpy as np
import pytest

SIZES = {"n": 2, "c": 3, "f": 4, "g": 2, "m": 2}
INPUT, TAPS, STRIDE, DILATION = 8, 2, 3, 2
OUTPUT = (INPUT - DILATION * (TAPS - 1) - 1) // STRIDE + 1

CONVOLUTIONS = """
    conv_1d_nwc_wcf conv_1d_ncw_fcw conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw
    conv_2d_nhwc_hwcf_q conv_2d_nhwc_fhwc_q conv_2d_nchw_fchw_q conv_2d_ngchw_fgchw
    conv_2d_ngchw_gfchw conv_2d_ngchw_gfchw_q conv_2d_nhwgc_gfhwc conv_2d_nhwgc_gfhwc_q
    conv_3d_ndhwc_dhwcf conv_3d_ndhwc_dhwcf_q conv_3d_ncdhw_fcdhw conv_1d conv_2d conv_3d
    depthwise_conv_1d_nwc_wc depthwise_conv_1d_ncw_cw depthwise_conv_1d_nwc_wcm
    depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nchw_chw depthwise_conv_2d_nhwc_hwc_q
    depthwise_conv_2d_nhwc_hwcm depthwise_conv_2d_nhwc_hwcm_q depthwise_conv_3d_ndhwc_dhwc
    depthwise_conv_3d_ncdhw_cdhw depthwise_conv_3d_ndhwc_dhwcm
"""
POOLINGS = """
    nwc_sum ncw_sum nwc_max ncw_max nwc_min nwc_max_unsigned nwc_min_unsigned nhwc_sum nchw_sum
    nhwc_max nchw_max nhwc_min nhwc_max_unsigned nhwc_min_unsigned ndhwc_sum ndhwc_max ndhwc_min
"""


def draw(layout, side, dtype):
    shape = [SIZES.get(letter, side) for letter in layout]
    return np.random.default_rng(len(layout) + side).integers(-9, 10, shape).astype(dtype)


def type_of(array):
    return f"tensor<{'x'.join(map(str, array.shape))}x{array.dtype.kind}{8 * array.itemsize}>"


def slide(x, layout, stride, dilation, count):
    """For each tap, its position and the elements that it reads."""
    spatial = [letter for letter in layout if letter not in SIZES]
    for tap in itertools.product(range(TAPS), repeat=len(spatial)):
        places = dict(zip(spatial, tap, strict=True))
        starts = [places.get(letter) for letter in layout]
        window = [
            slice(None)
            if at is None
            else slice(at * dilation, at * dilation + stride * count, stride)
            for at in starts
        ]
        yield places, x[tuple(window)]


def run_op(run, name, spatial, x, window, start, zero_points=""):
    steps = f"strides = dense<{STRIDE}> : tensor<{spatial}xi64>, "
    steps += f"dilations = dense<{DILATION}> : tensor<{spatial}xi64>"
    types = [type_of(each) for each in (x, window, start)]
    return run.load(f"""
      func.func @main(%x: {types[0]}, %w: {types[1]}, %y: {types[2]}) -> {types[2]} {{
        %one = arith.constant 1 : i32
        %two = arith.constant 2 : i32
        %r = linalg.{name} {f"{{{steps}}}" if spatial else ""}
            ins(%x, %w{zero_points and ", %one, %two"} : {types[0]}, {types[1]}{zero_points})
            outs(%y : {types[2]}) -> {types[2]}
        return %r : {types[2]}
      }}""")(x, window, start)[0]


@pytest.mark.parametrize("name", CONVOLUTIONS.split())
def test_convolution(run, name):
    is_quantized = name.endswith("_q")
    rank, *layouts = name.removesuffix("_q").partition("conv_")[2].split("_")
    spatial = "dhw"[-int(rank[0]) :]
    image, taps = layouts or (spatial, spatial)
    result = image.replace("c", "f") if "f" in taps else image + "m" * ("m" in taps)
    stride, dilation, count = (STRIDE, DILATION, OUTPUT) if layouts else (1, 1, INPUT - TAPS + 1)
    narrow, wide = (np.int8, np.int32) if is_quantized else (np.float32, np.float32)
    x, weights, start = (
        draw(image, INPUT, narrow),
        draw(taps, TAPS, narrow),
        draw(result, count, wide),
    )
    want = start.copy()
    for places, window in slide(x.astype(wide) - is_quantized, image, stride, dilation, count):
        factor = weights[tuple(places.get(letter, slice(None)) for letter in taps)].astype(wide)
        channels = "".join(letter for letter in taps if letter in SIZES)
        want += np.einsum(f"{image},{channels}->{result}", window, factor - 2 * is_quantized)
    got = run_op(
        run, name, len(spatial) * bool(layouts), x, weights, start, ", i32, i32" * is_quantized
    )
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", POOLINGS.split())
def test_pooling(run, name):
    layout, kind, *unsigned = name.split("_")
    dtype, seen_as = (np.int32, np.uint32) if unsigned else (np.float32, np.float32)
    x, start = draw(layout, INPUT, dtype), draw(layout, OUTPUT, dtype)
    want = start.view(seen_as)
    for _, window in slide(x.view(seen_as), layout, STRIDE, DILATION, OUTPUT):
        want = {"sum": np.add, "max": np.maximum, "min": np.minimum}[kind](want, window)
    spatial = len(layout) - 2
    got = run_op(run, f"pooling_{name}", spatial, x, np.zeros([TAPS] * spatial, dtype), start)
    np.testing.assert_array_equal(got.view(seen_as), want)
