"""DICOM against pixels worked out from the standard's formulas, and against the files that pydicom ships."""

import io
import os
import subprocess
import sys
from pathlib import Path

import jpeg_ls
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, get_frame

from quanvex.images import Header, ImageError, is_image, read_frames, read_header, read_image

# Not `get_testdata_file`, which downloads what it lacks.
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP = np.linspace(0, 4095, 32 * 40).astype(np.uint16).reshape(32, 40)
ROW = np.uint16([[0, 100, 200, 300, 400]])
CT = {"Modality": "CT", "RescaleSlope": 2, "RescaleIntercept": -1000}


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def table(entries, first, bits, vr="OW", dtype="<u2"):
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [len(entries), first % 2**16, bits])
    lut.add_new("LUTData", vr, np.asarray(entries, dtype).tobytes() if vr == "OW" else list(entries))
    return [lut]


@pytest.fixture
def write(tmp_path):
    def write(pixels, photometric="MONOCHROME2", bits=None, syntax=None, stream=None, **elements):
        dataset = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID="1.2.3")
        dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize, generate_instance_uid=False)
        dataset.update(elements)
        if stream:
            dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, encapsulate([stream])
            dataset["PixelData"].VR = "OB"
        elif syntax and syntax.is_compressed:
            dataset.compress(syntax)
        elif syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(tmp_path / "IM0001", enforce_file_format=True)
        return tmp_path / "IM0001"

    return write


def linear(values, centre, width):
    return np.clip((values - (centre - 0.5)) / (width - 1) + 0.5, 0, 1)


def close(actual, expected):
    assert_allclose(actual, expected, atol=1e-6)


def test_header(write):
    assert read_header(write(RAMP, PatientID=" 007 ", StudyInstanceUID="1.2.9")) == Header(
        "DICOM", 40, 32, 1, "007", "1.2.9"
    )
    assert read_header(write(RAMP, PatientID=" ")).patient is None
    assert read_header(write(RAMP, PatientID="a\\b")).patient == "a\\b"


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
@pytest.mark.parametrize("stored", [RAMP, RAMP.astype(np.int16) - 2048], ids=["unsigned", "signed"])
def test_rescale_and_first_window(write, syntax, stored):
    path = write(stored, bits=12, syntax=syntax, WindowCenter=[40, 900], WindowWidth=[4000, 10], **CT)
    close(read_image(path), linear(stored * 2.0 - 1000, 40, 4000))


def lossless_jpeg(pixels):
    """Predictor 1 of T.81 annex H, with a 5-bit code for each of the 17 sizes of difference."""
    predicted = np.roll(pixels, 1, axis=1).astype(int)
    predicted[:, 0] = [2**15, *pixels[:-1, 0]]
    bits = ""
    for difference in (pixels - predicted).ravel().tolist():
        size = difference.bit_length()
        bits += f"{size:05b}"
        if 0 < size < 16:
            bits += f"{difference if difference > 0 else difference + 2**size - 1:0{size}b}"
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    frame = b"\xff\xc3\0\x0b\x10" + np.array(pixels.shape, ">u2").tobytes() + b"\x01\x01\x11\0"
    codes = b"\xff\xc4\0\x24\0" + bytes([0, 0, 0, 0, 17] + [0] * 11) + bytes(range(17))
    return b"\xff\xd8" + frame + codes + b"\xff\xda\0\x08\x01\x01\0\x01\0\0" + scan + b"\xff\xd9"


def test_lossless_jpeg(write):
    close(read_image(write(RAMP, syntax=uid.JPEGLosslessSV1, stream=lossless_jpeg(RAMP))), RAMP / 4095)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stream: stream[:6] + b"\x45" + stream[7:],
        lambda stream: stream[:15] + b"\xaa" + stream[16:],
        lambda stream: stream[:2] + b"\xff\xe0\0\x10JFIF\0\x07\x01\0\0\x01\0\x01\0\0" + stream[2:],
        lambda stream: stream[:500],
    ],
    ids=["precision", "marker", "jfif", "cut"],
)
def test_damaged_lossless_jpeg_does_not_end_the_process(write, damage):
    with pytest.raises(ImageError, match="damaged"):
        read_image(write(RAMP, syntax=uid.JPEGLosslessSV1, stream=damage(lossless_jpeg(RAMP))))


@pytest.mark.parametrize("marker", [b"", b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01"], ids=["jfif", "adobe"])
def test_baseline_jpeg_is_converted_to_rgb_once(write, marker):
    pixels, buffer = np.full((16, 16, 3), (200, 40, 90), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=98)
    stream = buffer.getvalue()[:20] + marker + buffer.getvalue()[20:]
    path = write(pixels, "YBR_FULL", syntax=uid.JPEGBaseline8Bit, stream=stream)
    assert_allclose(read_image(path), pixels / 255, atol=0.01)


@pytest.mark.parametrize(
    ("function", "expected"),
    [("LINEAR_EXACT", [[0, 0, 0.5, 1, 1]]), ("SIGMOID", 1 / (1 + np.exp(-4 * (ROW - 200.0) / 200)))],
)
def test_window_functions(write, function, expected):
    close(read_image(write(ROW, WindowCenter=200, WindowWidth=200, VOILUTFunction=function)), expected)


def test_window_of_width_one_is_a_threshold(write):
    close(read_image(write(ROW, WindowCenter=200, WindowWidth=1)), [[0, 0, 1, 1, 1]])


@pytest.mark.parametrize("elements", [{}, {"WindowCenter": 0, "WindowWidth": 0}, {"WindowWidth": None}, CT])
def test_no_usable_window_spans_the_values(write, elements):
    close(read_image(write(ROW + 50, **elements)), ROW / 400)


def test_blank_and_eight_bit_images_are_not_stretched(write):
    close(read_image(write(ROW * 0 + 7)), ROW * 0)
    close(read_image(write(np.uint8([[51, 102]]), Modality="CT"), window=(40, 400)), [[0.2, 0.4]])


def test_given_window_overrides_for_ct_only(write):
    file_window = {"WindowCenter": 100, "WindowWidth": 300}
    close(read_image(write(ROW, **CT, **file_window), window=(-600, 500)), linear(ROW * 2.0 - 1000, -600, 500))
    close(read_image(write(ROW, Modality="MR", **file_window), window=(-600, 500)), linear(ROW, 100, 300))


@pytest.mark.parametrize(("bits", "vr", "dtype"), [(12, "OW", "<u2"), (12, "US", None), (8, "OW", "u1")])
def test_voi_lut_comes_before_the_window(write, bits, vr, dtype):
    entries = np.linspace(0, 1, 300) ** 2 * (2**bits - 1) // 1
    lut = table(entries.astype(int).tolist(), 50, bits, vr, dtype)
    path = write(ROW, VOILUTSequence=lut, WindowCenter=5, WindowWidth=5)
    close(read_image(path), [entries[[0, 50, 150, 250, 299]] / (2**bits - 1)])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_a_voi_luts_sign_follows_the_header_and_not_the_pixels(write, syntax):
    ramp = list(range(0, 4096, 16))
    # Negative values are possible, though none occurs.
    for stored, elements in [(np.int16([[0, 100]]), {}), (np.uint16([[500, 550]]), CT)]:
        path = write(stored, syntax=syntax, VOILUTSequence=table(ramp, -100, 12), **elements)
        close(read_image(path), [[1600 / 4095, 3200 / 4095]])
    # They are impossible after a modality LUT, though the pixels are signed.
    lookups = {"ModalityLUTSequence": table([40_010, 40_100], 0, 16), "VOILUTSequence": table(ramp, 40_000, 12)}
    close(read_image(write(np.int16([[0, 1]]), syntax=syntax, **lookups)), [[160 / 4095, 1600 / 4095]])


def test_a_narrow_window_on_fractions_is_no_threshold(write):
    close(read_image(write(ROW, RescaleSlope=0.0025, WindowCenter=0.5, WindowWidth=1)), ROW / 400)
    path = write(ROW, WindowCenter=1, WindowWidth=2)
    dataset = pydicom.dcmread(path)
    del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
    dataset.BitsAllocated, dataset.FloatPixelData = 32, np.float32([0, 0.5, 1, 1.5, 2]).tobytes()
    dataset.save_as(path)
    close(read_image(path), ROW / 400)


def test_a_users_folder_or_module_called_dl_breaks_nothing(write, tmp_path):
    (tmp_path / "dl").mkdir()
    (tmp_path / "DLFCN.py").write_text("mine = 7")
    script = f"import DLFCN, quanvex; print(quanvex.read_image({str(write(ROW))!r}).shape)"
    script += "; import dl, DLFCN as again; print(again.mine)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split("\n") == ["(1, 5)", "7", ""]


def test_modality_lut_of_signed_pixels(write):
    path = write(np.int16([[-30000, -1, 0, 32767]]), ModalityLUTSequence=table([400, 100, 0, 200], -2, 16))
    close(read_image(path), [[1, 0.25, 0, 0.5]])


@pytest.mark.parametrize(
    ("photometric", "shape"), [("MONOCHROME1", None), ("MONOCHROME1", "INVERSE"), ("MONOCHROME2", "INVERSE")]
)
def test_inversion_happens_once_and_after_the_window(write, photometric, shape):
    path = write(ROW, photometric, PresentationLUTShape=shape, WindowCenter=100, WindowWidth=300)
    close(read_image(path), 1 - linear(ROW, 100, 300))


def test_padding_is_black_and_outside_the_range(write):
    close(read_image(write(np.int16([[-2000, 0, 50, 100]]), PixelPaddingValue=-2000)), [[0, 0, 0.5, 1]])
    path = write(ROW, "MONOCHROME1", PixelPaddingValue=0, PixelPaddingRangeLimit=100)
    close(read_image(path), [[0, 0, 1, 0.5, 0]])


def test_padding_stated_unsigned(write):
    path = write(np.int16([[-2000, 0, 50, 100]]))
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "US", 63536)
    dataset.save_as(path)
    close(read_image(path), [[0, 0, 0.5, 1]])


def test_padding_value_amid_the_tissue_is_ignored(write):
    close(read_image(write(np.int16([[-100, 0, 100]]), PixelPaddingValue=0)), [[0, 0.5, 1]])


def test_float_pixels(write):
    path = write(ROW)
    dataset = pydicom.dcmread(path)
    del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
    dataset.BitsAllocated, dataset.FloatPixelData = 32, np.float32([-1, 0, 3, np.nan, np.inf]).tobytes()
    dataset.save_as(path)
    close(read_image(path), [[0, 0.25, 1, 0, 1]])


@pytest.mark.parametrize("white", [255, 65535])
def test_palette(write, white):
    colours = np.array([[1, 0, 0], [0, 0.2, 0], [0, 0.4, 1]])
    elements = {}
    for name, band in zip(("Red", "Green", "Blue"), colours.T, strict=True):
        elements[f"{name}PaletteColorLookupTableDescriptor"] = [3, 10, 16]
        elements[f"{name}PaletteColorLookupTableData"] = (band * white).round().astype("<u2").tobytes()
    close(read_image(write(np.uint8([[0, 11, 12, 200]]), "PALETTE COLOR", **elements)), [colours[[0, 1, 2, 2]]])


def test_rgb_and_ybr(write):
    close(read_image(write(np.uint16([[[4095, 0, 819]]]), "RGB", 12)), [[[1, 0, 0.2]]])
    red_and_grey = np.uint8([[[76, 85, 255], [102, 128, 128]]])
    assert_allclose(read_image(write(red_and_grey, "YBR_FULL")), [[[1, 0, 0], [0.4, 0.4, 0.4]]], atol=0.005)
    with pytest.raises(ImageError, match="colour model HSV"):
        read_image(write(red_and_grey, "RGB", PhotometricInterpretation="HSV"))


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
def test_frames_without_a_window_share_one_scale(write, syntax):
    volume = np.stack([ROW, ROW * 2, ROW // 2])
    path = write(volume, syntax=syntax)
    assert read_header(path).frames == 3
    for frames in ([2], [1, 0, 0]):
        close(list(read_frames(path, frames)), volume[frames] / 800)
    assert list(read_frames(path, [])) == []


def test_functional_groups(write):
    def group(intercept=None, centre=None):
        group = Dataset()
        if intercept is not None:
            group.PixelValueTransformationSequence = [item(RescaleSlope=2, RescaleIntercept=intercept)]
        if centre is not None:
            group.FrameVOILUTSequence = [item(WindowCenter=centre, WindowWidth=600)]
        return group

    path = write(
        np.stack([ROW] * 3),
        Modality="CT",
        SharedFunctionalGroupsSequence=[group(-1000, -600)],
        PerFrameFunctionalGroupsSequence=[group(), group(intercept=-800), group(centre=-400)],
    )
    units = [ROW * 2.0 + intercept for intercept in (-1000, -800, -1000)]
    close(list(read_frames(path, [0, 1, 2])), list(map(linear, units, (-600, -600, -400), [600] * 3)))
    close(read_image(f"{path}#1", window=(-300, 900)), linear(units[1], -300, 900))


@pytest.mark.parametrize("form", ["meta", "implicit", "explicit"])
def test_no_preamble(write, form):
    path = write(RAMP)
    if form == "meta":
        path.write_bytes(path.read_bytes()[132:])
    else:
        Dataset(pydicom.dcmread(path)).save_as(path, implicit_vr=form == "implicit", little_endian=True)
    assert b"DICM" not in path.read_bytes()
    assert is_image(path)
    close(read_image(path), RAMP / 4095)


@pytest.mark.parametrize("form", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_other_encoders_of_one_mr_slice(form):
    stored = np.frombuffer(pydicom.dcmread(SAMPLES / "MR_small.dcm").PixelData, "<i2").reshape(64, 64)
    close(read_image(SAMPLES / f"MR_small_{form}.dcm"), linear(stored, 600, 1600))


@pytest.mark.parametrize(
    "name",
    [
        "rgb_jpeg_gdcm",
        "rgb_jpeg_dcmtk",
        "rgb_dcmtk_+eb+cr",
        "rgb_gdcm_KY",
        "rgb_rle_16bit",
        "ybr_full_422_uncompressed",
    ],
)
def test_other_encoders_of_colour_bars(name):
    bars = read_image(SAMPLES / f"SC_{name}.dcm")[[5, 25, 45, 65, 95], 50]
    assert_allclose(bars, [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [1, 1, 1]], atol=0.03)


@pytest.mark.parametrize(
    "name", ["test-SR.dcm", "rtstruct.dcm", "rtplan.dcm", "waveform_ecg.dcm", "dicomdirtests/DICOMDIR"]
)
def test_objects_without_pixels(name):
    assert not is_image(SAMPLES / name)
    with pytest.raises(ImageError, match="holds no image"):
        read_header(SAMPLES / name)


@pytest.mark.parametrize("planar", [0, 1])
def test_jpeg_ls_in_colour_from_another_encoder(planar, tmp_path):
    colours = np.random.default_rng(0).integers(0, 8, (16, 24, 3), np.uint8) + np.uint8([0, 100, 200])
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.UltrasoundImageStorage
    dataset.set_pixel_data(colours, "RGB", 8)
    stored = np.ascontiguousarray(colours.transpose(2, 0, 1)) if planar else colours
    dataset.PixelData = encapsulate([bytes(jpeg_ls.encode_array(stored, interleave_mode=0 if planar else 2))])
    dataset.file_meta.TransferSyntaxUID, dataset.PlanarConfiguration = uid.JPEGLSLossless, planar
    dataset.save_as(tmp_path / "colour.dcm", enforce_file_format=True)
    np.testing.assert_array_equal(np.rint(255 * read_image(tmp_path / "colour.dcm")), colours)


def test_jpeg_ls_stream_cut_short(write):
    stream = get_frame(pydicom.dcmread(write(RAMP, syntax=uid.JPEGLSLossless)).PixelData, 0)
    with pytest.raises(ImageError, match="cut short"):
        read_image(write(RAMP, syntax=uid.JPEGLSLossless, stream=stream[: len(stream) // 2]))


def test_compression_without_a_decoder(write):
    stream = get_frame(pydicom.dcmread(SAMPLES / "JPGExtended.dcm").PixelData, 0)
    with pytest.raises(ImageError, match=r"not supported \(MPEG2"):
        read_image(write(RAMP, syntax=uid.MPEG2MPML, stream=stream))
    if "pylibjpeg" not in pydicom.pixels.get_decoder(uid.JPEGExtended12Bit).available_plugins:
        with pytest.raises(ImageError, match="pip install pylibjpeg-libjpeg"):
            read_image(SAMPLES / "JPGExtended.dcm")


@pytest.mark.parametrize("size", [{"Rows": 60000, "Columns": 60000}, {"NumberOfFrames": 10**6}])
def test_limits(write, size):
    with pytest.raises(ImageError, match="past the limit"):
        read_header(write(RAMP, **size))


@pytest.mark.skipif("QUANVEX_TEST_DATA" not in os.environ, reason="needs QUANVEX_TEST_DATA")
def test_real_files():
    folder = Path(os.environ["QUANVEX_TEST_DATA"]) / "dicom"
    for path in folder.rglob("*.dcm"):
        header = read_header(path)
        for pixels in read_frames(path, range(header.frames)):
            assert pixels.shape[:2] == (header.height, header.width)
            assert pixels.std() > 0.05, path.name
    assert_array_equal(read_image(folder / "693_J2KR.dcm"), read_image(folder / "693_UNCR.dcm"))
    enhanced = folder / "eCT_Supplemental.dcm"
    close(read_image(f"{enhanced}#1"), linear(pydicom.dcmread(enhanced).pixel_array[1] - 1024.0, 49, 102))
    leg = read_image(folder / "RG3_J2KI.dcm")  # MONOCHROME1: the tibia must be brighter than the air beside it
    assert leg[600, 1000] > leg[600, 550] + 0.4
