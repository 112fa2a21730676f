import pytest
import torch

from torch_rtf.acoustics.position_tables import read_table

EXPECTED = torch.tensor([[0.1, -0.025, 0], [0, 0.05, 0], [-0.075, 0, 0]])
SAME = {
    "plain.csv": "x,y,z\n0.1,-0.025,0\n0,0.05,0\n-0.075,0,0\n",
    "bare.csv": "0.1,-0.025\n0,0.05\n-0.075,0",
    "spaces.txt": "# x y z\n 0.1  -0.025 0 # front\n0\t0.05 0\n\n-7.5e-2 0 0\n",
    "german.CSV": "\ufeffsep=;\r\nTisch 2;;\r\n;;\r\nName;Y [cm];X "
    "[cm]\r\na;-2,5;10\r\n;;\r\nb;5;0\r\nc;0;\u22127,5\r\n",
    "quoted.csv": '"mic","x_mm","y_mm","gain"\n2,"0","50,0",1\n3,"-75","0",1\n1,"100","-25",1\n',
    "units.tsv": "Positions in cm\nposX\tposY\n10\t-2.5\n0\t5\n-7.5\t0\n",
    "unit row.csv": "x,y,\nmm,mm,\n100,-25,\n0,50,\n-75,0,\n",
    "named.csv": "left,0.1,-0.025,0\nmiddle,0,0.05,0\nright,-0.075,0,0\n",
    "indexed.txt": "1 0,1 -0,025 0\n2 0 0,05 0\n3 -0,075 0 0\n",
    "title with a size.csv": "Room 2, ceiling 9 ft\nx,y\n0.1,-0.025\n0,0.05\n-0.075,0\n",
    "unit column.csv": "x,y,Unit\n10,-2.5,cm\n0,50,mm\n-0.075,0,m\n",
    "unit last.csv": "10,-2.5,cm\n0,5,cm\n-7.5,0,cm\n",
    "comment.txt": "# 3 microphone positions in cm\n10 -2.5\n0 5 # 5 cm ahead\n-7.5 0\n",
    "footnote.csv": "x,y\n10,-2.5\n0,5\n-7.5,0\n# units: cm\n",
    "pandas.csv": ",name,channel,x,y\n0,b,1.0,0,0.05\n1,a,0.0,0.1,-0.025\n2,c,2.0,-0.075,0\n",
    "fenced.csv": "```csv\nx,y\n0.1,-0.025\n0,0.05\n-0.075,0\n```\n",
    "unit beside.json": '{"Units": "mm", "x": [100, 0, -75], "y": [-25, 50, 0]}',
    "unit below.yaml": "meta: {length_unit: cm}\nmics: {a: [10, -2.5], b: [0, 5], c: [-7.5, 0]}\n",
    "odas.cfg": "mapping: { map: (2, 1, 3); }\nspeedofsound: { mu = 343.0; };\nmics = (\n"
    "# { mu = (9, 9, 9); },\n{ mu = ( +0.0, +0.05, 0 ); direction = (0, 0, 1); },\n"
    "{ mu = (0.1, -0.025, 0); }, { mu = (-0.075, 0, 0); } );",
    "list.json": "[[0.1, -0.025, 0], [0, 0.05, 0], [-0.075, 0, 0]]",
    "columns.json": '{"x": [0.1, 0, -0.075], "y": [-0.025, 0.05, 0]}',
    "keyed.yaml": "unit: cm\npositions:\n- {x: 10, y: -2.5}\n- {y: 5, x: 0}\n- {x: -75e-1, y: 0}\n",
    "acoular.xml": '<MicArray><pos Name="1" x=" 0.1" y="-0.025" z="0"/><pos x="0" y="0.05" z="0"/>'
    '<pos x="-0.075" y="0" z="0"/></MicArray>',
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_positions(tmp_path, name):
    (tmp_path / name).write_text(SAME[name], "utf-8", newline="")
    assert torch.allclose(read_table(tmp_path / name).positions, EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row"),
        ("x,y\n0,0\n0.1,\n", "row 3 has ''"),
        ("x,y\n0.1,\n0,0\n", "row 2 lacks"),
        ("x,y\n0,0\n0.1,nan\n", "row 3 has 'nan'"),
        ("x,y,z\n#DIV/0!,0,0\n0.1,0,0\n", "row 2 has '#DIV/0!'"),
        ("x,y\n0,0\n#N/A,0.1\n", "row 3 has '#N/A'"),
        ("x,y\n0,1,0,2\n0,3,0,4\n", "more cells"),
        ("1,0.1,0\n2,0,0.1\n3,0.1,0.1\n", "unclear which columns"),
        ("azimuth,radius\n0,0.1\n90,0.1\n", "unclear which columns"),
        ("0,0.1,0.2,0.3\n0,0,0,0\n", "unclear which columns"),
        ("x (yd),y (yd)\n0,0\n", "unit"),
        ("x (cm),y,z\n1,2,3\n", "only some of its columns"),
        ("x_um,y_um\n1,2\n", "unit"),
        ("x,y,unit\n1,2,cubit\n", "unit in row 2"),
        ("x (cm),y (cm),unit\n1,2,mm\n", "two different units"),
        ("Height in ft: 9\nx,y,z\n1,2,3\n", "unclear whether"),
        ("x_mm;y_mm\n1.200;350\n", "decimals or thousands"),
        ("name,x,y\na,0,1\nb,1,0\nTotal,1,1\n", "row 4.*summary"),
        ("mic,x,y\n1,0,1\n2,1,0\nYhteensä,1,1\n", "row 4.*summary"),
        ("name,x,y\na,0,1\nb,1,0\n,1,1\n", "row 4.*summary"),
        ("name,x,y\nmic1,0,1\nmic10,1,0\nmic2,1,1\n", "out of order"),
        ("id,mic,x,y\n1,2,0,1\n2,1,1,0\n", "number its rows differently"),
        ("x,y\n1e99,0\n", "out of range"),
    ],
)
def test_an_unclear_table_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=f"a.csv .*{message}"):
        read_table(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,file,x,y\n1,door.wav,2,0\n2,desk.wav,1,0\n"),
        ("a.csv", ",file,x,y\n0,door,2,0\n1,spare,3,0\n2,desk,1,0\n"),
        ("a.csv", "who,x,y,path\nAda,2,0,cal/DOOR.WAV\nBo,1,0,C:\\cal\\Desk.wav\n"),
        ("a.json", '{"door.wav": [2, 0, 0], "desk.wav": [1, 0, 0]}'),
        ("a.json", '{"file": ["door", "desk"], "x": [2, 1], "y": [0, 0]}'),
        ("a.csv", "x,y\n1,0\n2,0\n"),
        ("a.csv", "id,x,y\n2,2,0\n1,1,0\n"),
    ],
)
def test_rows_are_matched_to_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_table(tmp_path / name, ["desk.wav", "door.wav"]).positions[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,x,y\nwindow,2,0\nsofa,1,0\n", "no row for desk.wav"),
        ("id,file,x,y\n1,dor.wav,2,0\n2,desk.wav,1,0\n", "no row for door.wav"),
        ("file,x,y\na/desk.wav,2,0\nb/desk.wav,1,0\n", "2 rows for desk.wav"),
        ("from,to,x,y\ndesk,door,2,0\ndoor,desk,1,0\n", "two of its columns"),
    ],
)
def test_names_that_do_not_fit_are_never_matched_by_order(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "a.csv", ["desk.wav", "door.wav"])


def test_the_public_geometries(data):
    for name, count in (
        ("acoular_array_64", 64),
        ("acoular_gfai_ring32", 32),
        ("acoular_minidsp_uma-16", 16),
    ):
        assert read_table(data / "formats" / f"{name}.xml").positions.unique(dim=0).shape == (
            count,
            3,
        )
    assert torch.allclose(
        read_table(data / "av163" / "mics.csv").positions.norm(dim=1), torch.tensor(0.1), atol=1e-3
    )
