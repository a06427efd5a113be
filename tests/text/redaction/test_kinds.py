"""Each kind, typed and spoken, in each language. Braces enclose what must be masked, and `|` ends a turn."""

import re

import pytest

from erc_stream.text.redaction import MASK, RedactionState
from tests.text.redaction.driver import redact_text

CONVERSATIONS = {
    "name": [
        "My name is {Priya Raghunathan} and I am furious.",
        "my name is {priya raghunathan} and i am furious",
        "MY NAME IS {PRIYA RAGHUNATHAN} AND I AM FURIOUS",
        "Who am I speaking with?|{Oluwaseun Adeyemi}|Thanks {Oluwaseun}, one moment.",
        "Can I have your full name?|sure, {crystal baker}|ok {crystal}, what happened?",
        "Your name, please?|{Bill Turner}|Thank you, {Bill}.|The bill is wrong.",
        "This is {Chase}. I'll chase that up.",
        "This is {Will}, how can I help?|Will you fix it?",
        "Thank you, Mrs. {O'Brien-Shaw}.",
        "I spoke to {Kevin} yesterday and {Kevin}'s manager hung up.",
        "How do you spell your last name?|It's {K-O-W-A-L-C-Z-Y-K}.|Found it: {Kowalczyk}.",
        "And the surname?|{N as in Nancy, G as in golf}.",
        "Me llamo {María José García de la Fuente} y estoy harta.",
        "¿Con quién hablo?|Con {Iñaki Etxeberria}.|Gracias, señor {Etxeberria}.",
        "Meu nome é {João da Silva} e estou irritado.",
        "Qual é o seu nome?|{fernanda albuquerque}|Obrigado, {Fernanda}.",
        "Mein Name ist {Jürgen Koch} und ich habe ein Problem.|Danke, Herr {Koch}.",
        "Wie heißen Sie?|{Annika Wiesenthaler}",
        "Je m'appelle {Jean-Luc Moreau} et je suis furieux.|Merci, monsieur {Moreau}.",
        "Quel est votre nom ?|{Élodie Lefèvre}",
    ],
    "email": [
        "Write to {jane.doe+shop@mail.example.co.uk}.",
        "{JANE_DOE85@EXAMPLE.COM}",
        "{name at example dot com}",
        "It's {jane dot doe eighty five at example dot co dot uk}, thanks.",
        "What's your email?|Sure, it's {jdoe at example.com}.",
        "My email is {j d o e at gmail}.",
        "Use {jane [at] example [dot] org} instead.",
        "Mi correo es {ana punto ruiz arroba ejemplo punto es}.",
        "O meu e-mail é {rui ponto lopes arroba exemplo ponto com ponto br}.",
        "Meine E-Mail-Adresse ist {max punkt huber at beispiel punkt de}.",
        "Mon adresse mail est {luc point petit arobase exemple point fr}.",
    ],
    "phone": [
        "Call me on {(415) 555-0132} after 5 pm.",
        "It's {+44 20 7946 0958}.",
        "Your phone number?|{four one five}|{five five five}|{oh one three two}",
        "Mi teléfono es {seis doce treinta y cuatro cincuenta y seis setenta y ocho}.",
        "Meu telefone é {nove meia sete oito, um dois três quatro}.",
        "Meine Handynummer ist {null eins sieben eins dreiundzwanzig fünfundvierzig}.",
        "Mon téléphone est le {zéro six, quatre-vingt-douze, soixante et onze, dix-huit, vingt}.",
    ],
    "address": [
        "Send it to {742 Evergreen Terrace, Springfield, IL 62704} by Friday.",
        "ship to {19 ocean view rd apt 4, long beach, ca 90802} please",
        "{Flat 3, 18 Baker Street, London NW1 6XE}.",
        "What's your address?|{Twelve forty Juniper, Boise}.|And the zip?|{Eight three seven oh two}.",
        "I live in {Tallahassee}.",
        "Vivo en la {calle Mayor 15, 28013 Madrid}.",
        "Moro na {Rua das Flores, 120, apto 31, Curitiba}.",
        "Ich wohne in der {Hauptstraße 5a, 10115 Berlin}.",
        "Bitte zum {Markt 7, 28195 Bremen}.",
        "bitte an {berliner straße 12, 80331 münchen} schicken",
        "J'habite au {12 rue de la Paix, 75002 Paris}.",
    ],
    "birth_date": [
        "And your date of birth?|{March 14, 1985}.|So {March 14th, 1985}?",
        "And your date of birth?|The {fourteenth of March, nineteen eighty-five}.",
        "DOB {03/14/85}, and I ordered on 03/04/2026.",
        "I was born on {2 May 1990} and have paid $40 since.",
        "¿Su fecha de nacimiento?|El {catorce de marzo de mil novecientos ochenta y cinco}.",
        "Nasci em {14 de março de 1985}.",
        "Ihr Geburtsdatum, bitte?|{Vierzehnter März neunzehnhundertfünfundachtzig}.",
        "Je suis née le {premier mars mille neuf cent quatre-vingt-cinq}.",
    ],
    "secret": [
        "My password is {Sunshine!22}.",
        "my password is {sunshine}",
        "My password is {purple horse battery}, I think.",
        "What is your password?|{correcthorse}",
        "The password will be {capital A, b, four, exclamation mark}.",
        "My PIN is {1985} and it fails.",
        "the code is {737}",
        "What is your mother's maiden name?|Sure, it's {Kowalski}.",
        "Mi contraseña es {Gato#44}.",
        "Minha senha é {abacaxi99}.",
        "Mein Passwort lautet {Sommer2024!}",
        "Mon mot de passe est {Soleil_75}.",
    ],
    "government_id": [
        "It's {123-45-6789}.",
        "Your national insurance number?|{QQ 12 34 56 C}",
        "My passport number is {X1234567}.",
        "Mi DNI es {12345678Z}.",
        "Meu CPF é {123.456.789-09}.",
        "Meine Steuernummer ist {12/345/67890}.",
        "Mon numéro de sécurité sociale est {1 85 03 75 123 456 78}.",
    ],
    "bank": [
        "Pay it to {DE89 3704 0044 0532 0130 00} today.",
        "{gb29nwbk60161331926819}",
        "Sort code {20-45-77}, please.",
        "Meine Kontonummer ist {532013000}.",
    ],
    "reference": [
        "Order {88213456} was due in 2 days, it's been 3 weeks and I paid $89.",
        "My booking reference is {QXZPLM}.",
        "Ticket {INC-204518} is still open.",
        "Username: {jdoe85}",
        "Mi número de pedido es {45 812}.",
        "Meine Kundennummer ist {K-55821}.",
    ],
    "card": [
        "Número de tarjeta?|{cuatro uno uno uno, uno uno uno uno}|{once once}"
        "|¿Y el código de seguridad?|{siete tres siete}",
        "Qual é o número do cartão?|{quatro um um um}|{um um um um}"
        "|E o código de segurança?|{setecentos e trinta e sete}",
        "Ihre Kartennummer bitte?|{vier eins eins eins}|{einundvierzig elf}"
        "|Und die Prüfnummer?|{siebenhundertsiebenunddreißig}",
        "Votre numéro de carte ?|{quarante et un onze}|{quatre-vingt-dix-neuf}"
        "|Et le cryptogramme ?|{sept trois sept}",
        "{cuatro cinco tres dos}",
        "{quatro cinco meia dois}",
        "{vier fünf drei zwo}",
        "{quatre cinq neuf deux}",
        "And the code on the back?|It's {737}.",
        "What is the card number?|${4,111}",
        "My card expires in March {2029}.",
    ],
}

READABLE = [
    "My card was charged $249.99 on March 3 and again on March 5.",
    "I've called three times about my card and waited two hours. No one helps.",
    "My SIM card stopped working 4 days ago and you charged me 160 for 2 calls.",
    "What is the card number?|I don't have it here, but you charged me $450 twice.",
    "My 2019 Honda broke down after 45000 miles.",
    "I get error 0x80070005 on Windows 11 with my 128GB iPhone13.",
    "My bill went from 1200 to 1850 this month.",
    "I was on flight UA 1542 and I want my 600 dollars.",
    "How much was it?|1850",
    "The sale ran from January 23rd to April 3rd, and my subscription expires on May 5.",
    "My password is wrong and my name is misspelled.",
    "What is your password?|I forgot it.",
    "Can I have your name?|Why? This is ridiculous!",
    "What's your address?|I already told you twice.",
    "This is Unacceptable. I am Furious. Thanks for nothing.",
    "It was a 2 hour drive, 3 miles down the road.",
    "I looked at example.com and at this point in time I give up.",
    "I I I want the Michael Kors bag from the A T M in San Diego.",
    "Um, um, um, um, I was once sent two.",
    "Me cobraron 1.250 euros en la tarjeta el 3 de marzo y llevo dos horas esperando.",
    "Soy cliente desde 2015 y esto es una vergüenza.",
    "Cobraram R$ 1.250,00 no meu cartão e um dos pedidos não chegou há três semanas.",
    "Meine Karte wurde am 3. März mit 1.250,00 € belastet, ich warte seit zwei Stunden.",
    "Ich bin Stammkunde und das ist eine Frechheit, ich will mein Geld zurück.",
    "Je suis très très très très déçu, ma carte a été débitée de 1 250 euros à 10h30.",
]


def redact_conversation(conversation):
    state = RedactionState()
    return [redact_text(re.sub("[{}]", "", turn), state) for turn in conversation.split("|")]


@pytest.mark.parametrize(
    ("kind", "conversation"),
    [(kind, conversation) for kind, conversations in CONVERSATIONS.items() for conversation in conversations],
)
def test_personal_data_is_masked_as_its_kind(kind, conversation):
    results = redact_conversation(conversation)
    assert "|".join(result.text for result in results) == re.sub(r"\{.*?\}", MASK, conversation)
    assert {kind for result in results for kind in result.kinds} == {kind}


@pytest.mark.parametrize("conversation", READABLE)
def test_complaints_and_quantities_stay_readable(conversation):
    assert "|".join(result.text for result in redact_conversation(conversation)) == conversation
