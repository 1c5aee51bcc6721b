"""A stand-in, NOT transformers, which takes seconds to import. A token is a character."""


class AutoTokenizer:
    @classmethod
    def from_pretrained(cls, *_, **__):
        return cls()

    def __len__(self):
        return 128

    def encode(self, text, **_):
        return [ord(character) for character in text]

    def decode(self, tokens):
        return "".join(map(chr, tokens))


class PretrainedConfig:
    @staticmethod
    def get_config_dict(*_, **__):
        return {}, {}
