import io

import pytest

import granum as gr
from granum.table.encoding import encode, learn_encoding

TRAINING = {
    "zip": ["007", "120", "007"],
    "Body Mass": [1.5, 2.0, 3.0],
    "land": ["NA", "DE", "DE"],
    "size": [1.5, 2.5, 1.5],
}
SCHEMA = learn_encoding(TRAINING, {"size": "category"}).schema


@pytest.mark.parametrize(
    "content",
    [
        "zip,Body Mass,land,size\n120,7.5,NA,1.5\n",
        "ZIP, body_mass ,Land,size\n120,007.5,NA,1.5\n",
        "a;b;c;d\n\nzip;Body Mass;land;size\n120;7,5;NA;1,5\n",
    ],
)
def test_one_row_is_read_as_the_model_expects(content):
    table = gr.read(io.StringIO(content), schema=SCHEMA)
    assert table.to_dicts() == [{"zip": "120", "Body Mass": 7.5, "land": "NA", "size": "1.5"}]


def test_the_models_numbers_are_numbers_and_its_unknown_markers_are_gaps():
    table = gr.read(io.StringIO("zip,Body Mass,land,size\nNA,007,?,\n"), schema=SCHEMA)
    assert table.rows() == [(None, 7, None, None)]


def test_a_name_that_could_be_either_of_two_columns_is_left_alone():
    assert gr.read(io.StringIO("ZIP,Zip\n1,2\n"), schema=SCHEMA).columns == ["ZIP", "Zip"]


def test_amounts_reach_the_schema_in_their_own_spelling():
    schema = learn_encoding({"price": [f"{n},50 €" for n in range(30)]}).schema
    table = gr.read(io.StringIO("price;n\n1.200,50 €;1\n2,5;2\n"), schema=schema)
    assert encode(table, schema).blocks.numbers.ravel().tolist() == [1200.5, 2.5]
