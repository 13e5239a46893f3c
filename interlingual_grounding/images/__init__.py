"""Image decoding, image encoders and the feature cache."""

DEFAULT_ENCODER = "siglip2_base"
ENCODER_CHOICES = "siglip2_base, dinov2_small, inception_v3, or a Keras model's .keras file"  # for help texts
