"""Saves TensorFlow models into a repository, with TensorFlow's own predictions beside it.

It runs as a program, as TensorFlow and torch do not always share a process in peace.
"""

import json
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict

from neso.frameworks import Instance, Model, tensorflow_options

v1 = tf.compat.v1
DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "string"),
]


def folder(repository: Path, name: str, file: str = "model.savedmodel", version: int = 1) -> str:
    (repository / name / str(version)).mkdir(parents=True)
    return str(repository / name / str(version) / file)


def from_keras(repository: Path) -> dict[str, Any]:
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 8, 3), name="image")
    features = keras.layers.BatchNormalization()(keras.layers.Conv2D(4, 3)(image))
    features = keras.layers.Dropout(0.5)(keras.layers.Flatten()(features))
    model = keras.Model(image, {"scores": keras.layers.Dense(5, "softmax")(features)})
    model.export(folder(repository, "keras"), verbose=False)
    images = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)
    return {"keras_image": images, "keras_scores": model(images)["scores"].numpy()}


def save_module(path: str, variables: Any = None, **signatures: tuple[Any, list[Any]]) -> None:
    module = tf.Module()
    module.held = variables
    concrete = {
        name: tf.function(function, autograph=False).get_concrete_function(*specs)
        for name, (function, specs) in signatures.items()
    }
    tf.saved_model.save(module, path, signatures=concrete)


def every_type(repository: Path) -> None:
    def reverse(*tensors: Any) -> dict[str, Any]:
        named = zip(DTYPES, tensors, strict=True)
        return {f"{name}_out": tf.concat([t[:, 1:], t[:, :1]], 1) for name, t in named}

    specs = [tf.TensorSpec([None, 2], name, f"{name}_in") for name in DTYPES]
    save_module(folder(repository, "types"), serving_default=(reverse, specs))


def with_vocabulary(repository: Path) -> None:
    """An asset, a table and two signatures."""
    words = repository.parent / "words.txt"
    words.write_text("zero\none\nzwölf\n", encoding="utf-8")
    index = tf.lookup.TextFileIndex
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(words), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        ),
        -1,
    )
    text = [tf.TensorSpec([None], tf.string, "text")]
    save_module(
        folder(repository, "words"),
        table,
        serving_default=(lambda text: {"id": table.lookup(text)}, text),
        number=(lambda text: {"number": tf.strings.to_number(text)}, text),
    )
    words.unlink()


def marked(path: str, mark: float, size: int) -> None:
    """OUTPUT0 = mark, read from a variable of the given size."""
    table = tf.Variable(tf.fill([size], mark))

    def read(rows: Any) -> dict[str, Any]:
        return {"OUTPUT0": tf.gather(table, rows % size)}

    save_module(path, table, serving_default=(read, [tf.TensorSpec([None, 1], tf.int64, "INPUT0")]))


def versions(repository: Path) -> None:
    marked(folder(repository, "marked"), 1.0, 16 << 20)
    marked(folder(repository, "marked_next", version=2), 2.0, 4)


def from_version_1(repository: Path) -> None:
    """Reference variables, and a graph under each of two tags."""
    builder = v1.saved_model.Builder(folder(repository, "tagged"))
    for tags, factor in (["serve"], 2.0), (["serve", "big"], 100.0):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 2])
            y = x * factor + v1.get_variable("bias", initializer=0.5, use_resource=False)
            signatures = {"predict": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
            if len(tags) == 1:
                session.run(v1.global_variables_initializer())
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()


def frozen(repository: Path) -> None:
    with tf.Graph().as_default() as graph:
        table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0]), 0.0
        )
        scale = v1.placeholder_with_default([[10.0]], [None, 1], "scale")
        v1.placeholder(tf.float32, name="labels")
        found = table.lookup(v1.placeholder(tf.string, [None, 1], "key"))
        tf.multiply(found, scale, "head/value")
        v1.tables_initializer("init_tables")
    path = Path(folder(repository, "frozen", "model.graphdef"))
    path.write_bytes(graph.as_graph_def().SerializeToString())
    path.with_name("init.json").write_text(json.dumps({"init_ops": ["init_tables"]}))


def summing(repository: Path) -> None:
    def add(x: Any, start: Any, before: Any) -> dict[str, Any]:
        total = tf.where(start > 0, x, before + x)
        return {"shown": total, "after": total}

    specs = [tf.TensorSpec([None, 1], name=name) for name in ("x", "start", "before")]
    save_module(folder(repository, "summing"), serving_default=(add, specs))


def scalars(repository: Path) -> None:
    with tf.Graph().as_default(), v1.Session() as session:
        word = v1.placeholder(tf.string, [])
        outputs = {"same": word, "twice": word + word, "length": tf.strings.length(word)}
        v1.saved_model.simple_save(session, folder(repository, "scalars"), {"word": word}, outputs)


def noise(repository: Path) -> None:
    def draw(x: Any) -> dict[str, Any]:
        return {"noise": tf.random.uniform(tf.shape(x))}

    tf.random.set_seed(None)
    save_module(
        folder(repository, "noise"), serving_default=(draw, [tf.TensorSpec([None, 4], name="x")])
    )


def defaulted(repository: Path) -> None:
    three = tf.constant([3.0])

    def scaled(x: Any, scale: Any = three) -> dict[str, Any]:
        return {"y": x * scale}

    specs = [tf.TensorSpec([1, 2], name="x"), tf.TensorSpec([1], name="scale")]
    function = tf.function(scaled, input_signature=specs, autograph=False)
    tf.saved_model.save(tf.Module(), folder(repository, "defaulted"), signatures=function)


def previous(repository: Path) -> None:
    """Returns the input of the call before."""
    last = tf.Variable(tf.zeros([1 << 16]))

    def swap(x: Any) -> dict[str, Any]:
        before = last + 0.0 * x
        last.assign(x)
        return {"before": before}

    specs = [tf.TensorSpec(last.shape, name="x")]
    save_module(folder(repository, "previous"), last, serving_default=(swap, specs))


class Unheard(Model):
    def warn(self, message: str) -> None:
        """There is no server to tell."""


def session_options() -> list[Any]:
    """Returns what Neso makes of the settings for a card, here where TensorFlow is imported."""
    accelerators = {"gpu_execution_accelerator": [{"name": "auto_mixed_precision"}]}
    config = {"optimization": {"graph": {"level": 1}, "execution_accelerators": accelerators}}
    fixed = {"gpu-memory-fraction": "0.25", "allow-soft-placement": "false"}
    options = []
    for kind, settings in ("GPU", {}), ("GPU", fixed), ("MODEL", {}), ("CPU", {}):
        model = Unheard("m", 1, Path(), Path(), Path(), config, settings, True)
        instance = Instance("m_0", config, {}, kind, 2, 1, {}, {})
        options.append(MessageToDict(tensorflow_options.session_config(model, instance)))
    return options


def main(repository: Path) -> None:
    np.savez(repository.parent / "expected.npz", **from_keras(repository))
    for save in (every_type, with_vocabulary, versions, from_version_1, frozen):
        save(repository)
    for save in (summing, scalars, defaulted, previous, noise):
        save(repository)
    (repository.parent / "options.json").write_text(json.dumps(session_options()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
