"""The license terms of distillation's sources. They are saved with a table, and so reach every copy and card."""

WORD_LIST_TERMS = (
    "Words and frequencies: wordfreq by Robyn Speer, CC BY-SA 4.0. It draws on Wikipedia, OpenSubtitles, ParaCrawl, "
    "the Leeds Internet Corpus, Google Books Ngrams (http://books.google.com/ngrams) and SUBTLEX, which is freely "
    "available data by Marc Brysbaert and colleagues."
)
LEMMA_LIST_TERMS = (
    "Lemmas, except in English and Arabic: simplemma by Adrien Barbaresi. Its lists are under the ODbL "
    "(https://opendatacommons.org/licenses/odbl/1-0/), CC BY and CC BY-SA, with corrections from the language's "
    "Universal Dependencies treebanks, which have their own licenses. The German ones are annotated under CC BY-SA 4.0."
)
WORDNET_TERMS = (
    "WordNet 3.0 Copyright 2006 by Princeton University. All rights reserved. This software and database is being "
    "provided to you, the LICENSEE, by Princeton University under the following license. By obtaining, using and/or "
    "copying this software and database, you agree that you have read, understood, and will comply with these terms "
    "and conditions.: Permission to use, copy, modify and distribute this software and database and its documentation "
    "for any purpose and without fee or royalty is hereby granted, provided that you agree to comply with the "
    "following copyright notice and statements, including the disclaimer, and that the same appear on ALL copies of "
    "the software, database and documentation, including modifications that you make for internal use or for "
    'distribution. THIS SOFTWARE AND DATABASE IS PROVIDED "AS IS" AND PRINCETON UNIVERSITY MAKES NO REPRESENTATIONS OR '
    "WARRANTIES, EXPRESS OR IMPLIED. BY WAY OF EXAMPLE, BUT NOT LIMITATION, PRINCETON UNIVERSITY MAKES NO "
    "REPRESENTATIONS OR WARRANTIES OF MERCHANTABILITY OR FITNESS FOR ANY PARTICULAR PURPOSE OR THAT THE USE OF THE "
    "LICENSED SOFTWARE, DATABASE OR DOCUMENTATION WILL NOT INFRINGE ANY THIRD PARTY PATENTS, COPYRIGHTS, TRADEMARKS OR "
    "OTHER RIGHTS. The name of Princeton University or Princeton may not be used in advertising or publicity "
    "pertaining to distribution of the software and/or database. Title to copyright in this software, database and any "
    "associated documentation shall at all times remain with Princeton University and LICENSEE agrees to preserve same."
)
# Of the presets' tables. Every language depends on all of these, at least through the English space.
TABLE_TERMS = (
    "The text and visual tables of interlingual-grounding are under CC BY-SA 4.0 "
    "(https://creativecommons.org/licenses/by-sa/4.0/), which allows commercial use. Credit their sources, and share "
    "adaptations under the same license. They are computed from the following sources, and contain none unchanged.",
    WORD_LIST_TERMS,
    LEMMA_LIST_TERMS,
    "Cased counts and English lemma rules: spacy-lookups-data by Explosion, MIT. Corpus vectors: those of spaCy's "
    "en_core_web_lg and de_core_news_lg by Explosion, CC0 (https://creativecommons.org/publicdomain/zero/1.0/).",
    "Senses, translations and definitions: Wiktionary's contributors, linked to WordNet by Bond and Foster (2013), "
    "and extracted by DBnary (Gilles Sérasset), WikDict (Karl Bartel) and FreeDict; and Arabic WordNet 2 (Elkateb et "
    "al. 2006, Abouenour et al. 2013). All are under CC BY-SA 3.0 (https://creativecommons.org/licenses/by-sa/3.0/).",
    "Arabic stems and glosses: Camel Morph (Khairallah et al. 2024, CAMeL Lab at New York University Abu Dhabi). Word "
    "counts: the captions of COCO (Lin et al. 2014, Chen et al. 2015) and Crossmodal-3600 (Thapliyal et al. 2022). "
    "These are under CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/). Further counts: Conceptual Captions "
    "(Sharma et al. 2018), which Google LLC provides for any purpose.",
    "Teachers: LaBSE, paraphrase-multilingual-mpnet-base-v2, all-mpnet-base-v2 and all-MiniLM-L6-v2 of "
    "sentence-transformers, and Google's SigLIP 2, all under Apache-2.0 (https://www.apache.org/licenses/LICENSE-2.0).",
    WORDNET_TERMS,
)
