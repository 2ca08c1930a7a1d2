mod codecs;
mod damage;
mod recorded;
mod seqfiles;
mod support;
