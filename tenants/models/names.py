"""The forms of names that end up in host names and in Slurm."""

from django.core.validators import RegexValidator

# No underscore: it separates the parts of an account's or a QOS's name.
validate_slug = RegexValidator(
    r"\A[a-z0-9]([a-z0-9-]*[a-z0-9])?\Z", "Use lower-case letters, digits and inner hyphens."
)
validate_gpu_model = RegexValidator(
    r"\A[a-z0-9][a-z0-9_.+-]*\Z", "Use the model's GRES name in lower case, such as h100."
)
validate_unix_name = RegexValidator(
    r"\A(?!root\Z|all\Z)[a-z_][a-z0-9_.-]*\Z", "Use a person's Unix user name, in lower case."
)
