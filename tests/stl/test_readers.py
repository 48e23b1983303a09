import numpy as np
import pytest
from scipy.io import savemat, wavfile

from logicnet import InputError
from logicnet.io.files import DataFile
from logicnet.stl.readers.recording import SignalRequest
from logicnet.stl.readers.recordings import read_recordings


def read(folder, name, text, **options):
    (folder / name).write_text(text)
    return read_recordings(folder / name, SignalRequest(**options))


def summary(recordings):
    return [(recording.label, recording.values.tolist()) for recording in recordings]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("long.csv", "id,time,x,label\na,0,1.5,1\nb,0,4,2\na,1,2,1\nb,1,5,2\na,2,3,1\n"),
        ("typed.csv", "Rig 4\n\nRun;Time (s);x;Class;Note\na;0;1,5;1;\na;1;2;1;hm\na;2;3;1;\n\nb;0;4;2;\nb;1;5;2;\n"),
        ("runs.tsv", "x\tlabel\n1.5\t1\n2\t1\n3\t1\n4\t2.0\n5\t2.0\n"),
        ("wide.csv", "label," + ",".join(f"t{i}" for i in range(8)) + "\n1,1.5,2,3,,,,,\n2,4,5,,,,,,\n"),
        ("ucr.tsv", "1.0000000e+00\t1.5\t2\t3\r\n2\t4\t5\tNaN\r\n"),
        ("uea.ts", "# about\n@problemName p\n@classLabel true 1 2\n@DATA\n1.5,2,3:1\n\n4,5:2\n"),
    ],
    ids=lambda value: value[:9],
)
def test_text_layouts_agree(tmp_path, name, text):
    assert summary(read(tmp_path, name, text)) == [("1", [[1.5, 2, 3]]), ("2", [[4, 5]])]


@pytest.mark.parametrize(
    ("header", "stamps", "rate"),
    [
        ("timestamp", ["45364.25", "45364.5"], None),
        ("timestamp", ["1700000000000", "1700000000250"], 4),
        ("Elapsed (min)", ["0", "0.5"], 1 / 30),
        ("time", ["0", "0.11", "0.2", "0.5", "0.6"], 10),
        ("time_ms", ["0", "10", "20"], 100),
        ("t", [f"{i / 128:.3f}" for i in range(400)], 128),
        ("Timestamp", ["2024-03-31T01:59:00+01:00", "2024-03-31T03:00:00+02:00"], 1 / 60),
        ("date", ["11/01/2024", "12/01/2024", "13/01/2024"], 1 / 86400),
        ("time", ["0:00:59.5", "0:01:00.0"], 2),
        ("date,time", ["2024-01-01,23:59:59", "2024-01-02,00:00:00"], 1),
    ],
)
def test_time_stamps_give_the_rate(tmp_path, header, stamps, rate):
    (recording,) = read(tmp_path, "a.csv", f"{header},T\n" + "".join(f"{stamp},1\n" for stamp in stamps))
    assert recording.rate == (rate and pytest.approx(rate, rel=1e-3)) and recording.channels == ("T",)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "time,x\n0,1\n2,1\n1,1\n4,1\n", "line 4: the time goes back"),
        ("a.csv", "time,x\n0,1\n,2\n", 'line 3: column "time"'),
        ("a.csv", "time,x\n0,1\n1,inf\n", 'line 3: column "x".*not a finite number'),
        ("a.csv", "x\n1\n2\noops\n", 'line 4: column "x" holds "oops"'),
        ("a.csv", "0.5,1\n0.6,2\n", "where its header should be"),
        ("a.csv", "date,x\n01/02/2024,1\n02/02/2024,1\n", "day or the month first"),
        ("a.csv", "file,label\nlost.wav,a\n", "line 2.*is not a file"),
        ("a.csv", "file,label\na.csv,a\n", "cannot be listed in another"),
        ("a.ts", "@classLabel true a\n@data\n1,2:3,4:a\n1,2:3\n", "line 4: has lost a channel"),
        ("a.ts", "@data\n1,2:?,?\n", 'line 2: signal "x1" is blank throughout'),
        ("a.ts", "@equalLength true\n@data\n1,2\n1\n", "line 4: has 1 samples"),
        ("a.ts", "@timeStamps true\n@data\n1,2\n", r"line 3: should hold samples as \(time,value\)"),
        ("a.ts", "@timeStamps true\n@data\n(2,1),(1,2)\n", "line 3, sample 1: the time goes back"),
        ("a.tsv", "1\t1\tn/a\t3\n2\t1\t2\t3\n", "line 1: has a sample that is not a number"),
        ("a.ts", "@data\n", "holds no signals"),
        ("a.wav", "not sound", "not a readable WAV"),
        ("a.mat", "not MATLAB", "not a readable .mat"),
        ("a.npz", "not NumPy", "is damaged"),
    ],
)
def test_bad_files_are_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize(("name", "save"), [("a.mat", savemat), ("a.npz", lambda path, v: np.savez(path, **v))])
def test_arrays(tmp_path, name, save):
    def load(content, **options):
        save(tmp_path / name, content)
        return read_recordings(tmp_path / name, SignalRequest(**options))

    X = np.arange(24.0).reshape(3, 2, 4)
    found = load({"data": X, "y": [[1, -1, 1]], "t": [0, 5, 10, 15]})
    assert summary(found) == list(zip(["1", "-1", "1"], X.tolist(), strict=True)) and found[0].rate == 0.2
    assert summary(load({"X": X[:, 0], "labels": ["a", "bb", "a"]}))[1] == ("bb", [X[1, 0].tolist()])
    assert summary(load({"X": X[:1], "label": "a"})) == [("a", X[0].tolist())]
    assert summary(load({"X": X[:, :1]})) == [(None, signal.tolist()) for signal in X[:, :1]]
    assert summary(load({"signal": X[0].T})) == [(None, X[0].tolist())]
    assert summary(load({"x": [1, 2], "y": [3, 4]}, channels=["y", "x"])) == [(None, [[3, 4], [1, 2]])]
    rig = {"X9_DE_time": X[0, :1].T, "X9_FE_time": X[0, 1:].T, "RPM": 1797, "fs": 100}
    with pytest.raises(InputError, match='ambiguous.*"X9_DE_time" and "X9_FE_time"'):
        load(rig)
    (recording,) = load(rig, variables=["*_FE_time"])
    assert (recording.values.tolist(), recording.channels, recording.rate) == ([[4, 5, 6, 7]], ("x0",), 100)
    with pytest.raises(InputError, match='"t" at sample 3: the time goes back'):
        load({"x": [1, 2, 3, 4], "t": [0, 1, 9, 2]})
    with pytest.raises(InputError, match='no signal "sped".*Did you mean "speed"'):
        load({"speed": [1, 2]}, channels=["sped"])
    with pytest.raises(InputError, match="2 labels, for 3 signals"):
        load({"X": X, "labels": [1, 2]})


def test_matlab_structs_and_cells(tmp_path):
    savemat(
        tmp_path / "a.mat", {"rig": {"gs": np.eye(2, 3), "sample_rate": 50, "label": np.array(["a", "bb"], object)}}
    )
    found = read_recordings(tmp_path / "a.mat")
    assert summary(found) == [("a", [[1, 0, 0]]), ("bb", [[0, 1, 0]])] and found[0].rate == 50


@pytest.mark.parametrize(("dtype", "samples"), [("int16", [0, -16384]), ("uint8", [128, 64]), ("float32", [0, -0.5])])
def test_wav_does_not_depend_on_bit_depth(tmp_path, dtype, samples):
    wavfile.write(tmp_path / "a.wav", 8000, np.array([samples] * 30, dtype))
    (recording,) = read_recordings(tmp_path / "a.wav")
    assert recording.values.tolist() == [[0] * 30, [-0.5] * 30] and recording.rate == 8000
    with pytest.raises(InputError, match="8000 Hz, and the rate given is 100"):
        read_recordings(tmp_path / "a.wav", SignalRequest(rate=100))
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:-8])
    with pytest.raises(InputError, match="not a readable WAV"):
        read_recordings(tmp_path / "a.wav")


def test_groups_come_from_an_array_or_a_column_and_later_files_may_keep_them(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.ones((3, 1, 5)), y=[0, 1, 0], machine=[7, 7, 8])
    assert [r.group for r in read_recordings(tmp_path / "a.npz", SignalRequest(group="machine"))] == ["7", "7", "8"]
    assert len(read_recordings(tmp_path / "a.npz", SignalRequest(["x0"]))) == 3
    with pytest.raises(InputError, match='no variable "mashine"'):
        read_recordings(tmp_path / "a.npz", SignalRequest(group="mashine"))
    with pytest.raises(InputError, match="no column for `group`"):
        read(tmp_path, "a.tsv", "1\t2\t3\n", group="machine")
    text = "".join(f"t{i}," for i in range(8)) + "kind,machine\n" + "1," * 8 + "a,m\n"
    assert read(tmp_path, "a.csv", text, channels=["x0"], rows=True)[0].values.shape == (1, 8)


def test_a_mat_file_that_would_crash_scipy_is_refused(run, tmp_path):
    savemat(tmp_path / "a.mat", {"x": np.arange(9.0)})
    content = bytearray((tmp_path / "a.mat").read_bytes())
    content[-80:-76] = (0).to_bytes(4, "little")  # the type code of the numbers
    (tmp_path / "a.mat").write_bytes(content)
    status, _, err = run("stl", "check", tmp_path / "a.mat", "--formula", "x > 0")
    assert status == 2 and "a.mat" in err


def test_missing_samples_in_the_archive_formats_are_blanks(tmp_path):
    nan = np.nan
    header = "@missing true\n@equalLength true\n@classLabel true a b\n@data\n"
    found = read(tmp_path, "a.ts", header + "1,?,3:a\nNaN, 5, ?:b\n")
    np.testing.assert_equal(summary(found), [("a", [[1, nan, 3]]), ("b", [[nan, 5, nan]])])
    np.testing.assert_equal(summary(read(tmp_path, "a.ts", "@data\n1,2,3:4\n")), [(None, [[1, 2, 3], [4, nan, nan]])])
    np.testing.assert_equal(summary(read(tmp_path, "a.tsv", "1\t1\tNaN\t3\n")), [("1", [[1, nan, 3]])])


@pytest.mark.parametrize("stamp", ["{}", "2020-01-01 10:00:0{}"])
def test_ts_samples_may_carry_time_stamps(tmp_path, stamp):
    zero, two, three = map(stamp.format, (0, 2, 3))
    text = f"@timeStamps true\n@classLabel true a\n@data\n({zero},1),({three},?):({zero},5), ({two},6):a\n"
    (recording,) = read(tmp_path, "a.ts", text)
    np.testing.assert_equal(recording.values, [[1, np.nan, np.nan], [5, 6, np.nan]])
    assert recording.clock.readings.tolist() == [0, 2, 3] and recording.label == "a"


def test_rows_that_share_a_stamp_are_one_unless_they_disagree(tmp_path):
    (recording,) = read(tmp_path, "a.csv", "id,time,a,b\n1,0,1,\n2,0,,2\n3,1,3,\n4,1,4,5\n")
    np.testing.assert_equal(recording.values, [[1, 3, 4], [2, np.nan, 5]])


def test_an_index_passes_on_its_encoding_and_its_machine(tmp_path):
    (tmp_path / "a.csv").write_text("ток\n1\n2\n", "cp1251")
    (tmp_path / "index.csv").write_text("file,label,RPM,bpfi\na.csv,износ,1500,\n", "cp1251")
    index = DataFile(tmp_path / "index.csv", "cp1251")
    (recording,) = read_recordings(index, SignalRequest(machine={"bpfi": 5.0}))
    assert (recording.label, recording.channels, recording.machine) == ("износ", ("ток",), {"rpm": 1500, "bpfi": 5})
    with pytest.raises(InputError, match='"rpm" is 1500, which is not rpm=900'):
        read_recordings(index, SignalRequest(machine={"rpm": 900}))
