mod codecs;
mod support;
